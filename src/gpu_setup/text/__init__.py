"""Makes text from tools, files and URLs safe and pleasant to show."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache

from gpu_setup.text.variables import VARIABLE, as_written

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# People paste passwords with a raw "/" or "@" in them, so "user:" followed by anything but a port counts too.
_USERINFO = re.compile(r"(?<=://)(?:[^/\s:@\[]{1,256}:(?!\d{1,5}(?:[/\s]|$))\S{0,4096}|[^/\s]{1,4096})@")
_QUERY = re.compile(r"(://[^\s?]{1,4096})\?[^\s#'\"`]*[^\s#'\"`.,:;)]")
"""A signed URL may call its token anything, so the whole query counts as one."""


def clean(text: str) -> str:
    """The text without terminal escapes, control characters, or credentials in URLs."""
    text = _CONTROLS.sub("", _ESCAPES.sub("", as_written(text)))
    return _QUERY.sub(r"\1?****", _USERINFO.sub("****@", text))


def without_userinfo(url: str) -> str:
    return _USERINFO.sub("", url)


def _variables_of_login(login: re.Match[str]) -> str:
    user, _, password = login[0].removesuffix("@").partition(":")
    if VARIABLE.fullmatch(password) or login[0] == "git@":  # the second is everyone's name over ssh
        return login[0]
    return f"{user}@" if VARIABLE.fullmatch(user) else ""


def _variables_of_query(url: re.Match[str]) -> str:
    kept = [pair for pair in url[0][len(url[1]) + 1 :].split("&") if VARIABLE.search(pair)]
    return f"{url[1]}?{'&'.join(kept)}" if kept else url[1]


def without_secrets(text: str) -> str:
    """For files that outlive the run. Each URL keeps the user's ${VARIABLES}, and no other login or query."""
    return _QUERY.sub(_variables_of_query, _USERINFO.sub(_variables_of_login, as_written(text)))


def excerpt(text: str, lines: int = 8) -> str:
    """The last few lines of a tool's output, which is where its error is."""
    kept = [line.rstrip()[:400] for line in clean(text[-20_000:]).splitlines() if line.strip()]
    return "\n".join(kept[-lines:])


@lru_cache(maxsize=4096)
def numbers(version: str) -> tuple[int, ...]:
    """The leading dotted numbers of a version: "6.18.4-generic" gives (6, 18, 4)."""
    found = re.match(r"\d{1,12}(?:\.\d{1,12})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


def series(items: Iterable[str]) -> str:
    """Joins items as "a, b and c", without repeats."""
    *rest, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(rest)} and {last}" if rest else last


def some(items: Sequence[str]) -> str:
    """Like `series`, cut short when there are many."""
    return series(items if len(items) < 6 else [*items[:4], f"{len(items) - 4} more"])


def declared_utf8(requirements: str) -> str:
    """A requirements file that says what it is, where pip would otherwise read it in the locale's encoding."""
    return requirements if requirements.isascii() else f"# -*- coding: utf-8 -*-\n{requirements}"


_PLAIN = r"[\w+=:./\\-]"
_CMD_VARIABLE = re.compile(r"%[^\W\d][\w()]*(:[^%]*)?%")


def _keeping_percent_signs(word: str) -> str:
    """cmd expands %NAME% even in double quotes, but finds no variable whose name has quotes in it.

    PowerShell joins the pieces into one word too, as long as it does not begin with a quote.
    """

    def quoted(piece: re.Match[str]) -> str:
        inside = piece[0].rstrip("\\")  # a backslash would escape the quote
        return f'"{inside}"{piece[0][len(inside) :]}' if inside else piece[0]

    _, start, rest = re.split(f"^({_PLAIN}*)", word, maxsplit=1)
    return start + re.sub(r"[^%]+", quoted, rest)


def for_windows(word: str) -> str:
    """Double quotes suit both cmd and PowerShell, except around what PowerShell would still expand or end at."""
    if re.fullmatch(f"{_PLAIN}+", word):
        return word
    word = word.replace('"', "'")
    if re.search(r"\$(?!\\)|[`\u201c-\u201e]", word):  # "$\" is as in \\wsl$\Ubuntu, and stays text
        return "'{}'".format(re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word))
    if _CMD_VARIABLE.search(word):
        return _keeping_percent_signs(word)
    return f'"{word}."' if word.endswith("\\") else f'"{word}"'  # a folder's last backslash would escape the quote


def command(words: Iterable[str]) -> str:
    """A command line that can be pasted into a shell."""
    return " ".join(map(for_windows, words)) if os.name == "nt" else shlex.join(words)


def in_turn(commands: Iterable[str]) -> str:
    """Commands to paste together. Windows PowerShell 5.1 has no `&&`, and cmd no `;`."""
    return ("\n" if os.name == "nt" else " && ").join(commands)
