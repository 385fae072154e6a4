"""Takes tokens and passwords out of what is quoted from a log. It errs toward taking too much."""

import re
from collections.abc import Mapping

_SECRET_NAME = (
    r"(?:token|secret|pass(?:w(?:or)?d|phrase|\b)|pwd?\b|_pat\b|dsn\b|credentials?|cookie|auth(?:orization)?\b"
    r"|(?:api|access|private|auth|wandb)[ _-]?key|_key)"
)
_NAMED = re.compile(
    rf"""(?i)({_SECRET_NAME}\w{{0,20}}["']?\s*[=:]\s*(?:(?:Bearer|Basic|Token) )?|\b(?:Bearer|Basic) """
    rf"""|--?[\w-]{{0,30}}(?:token|secret|password|key)["']?,?\s+)("[^"\n]*"|'[^'\n]*'|[^\s,)}}\]]+)"""
)
_BY_FORM = re.compile(
    r"\b(?:(?:hf|ghp|gho|ghs|ghu|ghr|github_pat|glpat|pypi|sk|xox[a-z]|r8|gsk|nvapi|wandb)[_-](?=[\w-]*[A-Z\d]|\w{24})[\w-]{12,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{20,}|eyJ[\w-]{8,}\.[\w.-]+)"
)
_LONG_WORD = re.compile(r"(?<![\w?@])[A-Za-z0-9+]{24,}={0,2}")
"""The names of C++ functions begin with _Z or ?, and so are spared."""
_ARGUMENTS = re.compile(r"""(Command '\[?['"]?[^\s'",]+['"]?)[^\n]*?(\]?' (?:returned|died|timed)|$)""", re.M)
"""Those of a command that has failed, where a password may follow any flag."""
_ADDRESS = re.compile(r"\b[\w.+-]{1,64}@[a-z\d-]{1,63}(\.[a-z]{2,20}){1,3}\b")
_SHORTEST_VALUE = 6
HIDDEN = "****"


def _unless_plain(found: re.Match[str]) -> str:
    """A class's long name has no digits."""
    return HIDDEN if re.search(r"\d", found[0]) and re.search(r"[A-Za-z]", found[0]) else found[0]


def without(words: str, variables: Mapping[str, str]) -> str:
    """`variables` are the user's, of which those named like a secret are hidden by their values."""
    for name, value in variables.items():
        if (
            len(value) >= _SHORTEST_VALUE
            and re.search(rf"(?i){_SECRET_NAME}(_|$)", name)
            and name not in ("PWD", "OLDPWD")
        ):
            words = words.replace(value, HIDDEN)
    words = _ADDRESS.sub(HIDDEN, _ARGUMENTS.sub(rf"\1 {HIDDEN}\2", words))
    return _LONG_WORD.sub(_unless_plain, _NAMED.sub(rf"\1{HIDDEN}", _BY_FORM.sub(HIDDEN, words)))
