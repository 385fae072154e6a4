"""${VARIABLE} in an address, which is how people keep a token out of a file.

What has been expanded is remembered for the whole process, so that every message and every file that we write can
have the variable back, wherever the address has travelled meanwhile.
"""

import re
from collections.abc import Mapping

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_NAME_OF_A_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|AUTH|CRED|(^|_)PAT($|_)")
_SHORTEST_SECRET = 8

_written_as: dict[str, str] = {}
"""By the start of an expanded address, from its "://" up to the end of a variable; or by a secret's whole value."""


def expand(text: str, values: Mapping[str, str]) -> str:
    """As in pip, a variable that is unset or empty stays as it is."""
    return VARIABLE.sub(lambda found: values.get(found[1]) or found[0], text)


def remember(word: str, values: Mapping[str, str]) -> None:
    """For one word that is, or holds, an address. A variable in the host's place is no secret."""
    for found in VARIABLE.finditer(word):
        value = values.get(found[1], "")
        before, scheme_end, after = word[: found.end()].partition("://")
        is_host = bool(scheme_end) and "/" not in after and "@" not in word[found.end() :].partition("/")[0]
        if not value or is_host:
            continue
        written = scheme_end + after if scheme_end else before[before.index("${") :]
        expanded = expand(written, values)
        if "://" in expanded:
            _written_as[expanded] = written
        if "/" in expanded.partition("://")[2]:  # the address also travels without its login
            _written_as.setdefault(_LOGIN.sub("", expanded), _LOGIN.sub("", written))
        if _NAME_OF_A_SECRET.search(found[1]) and len(value) >= _SHORTEST_SECRET:
            _written_as[value] = found[0]


def as_written(text: str) -> str:
    for expanded in sorted(_written_as, key=len, reverse=True):
        text = text.replace(expanded, _written_as[expanded])
    return text
