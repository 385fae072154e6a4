"""The hashes that a user pins, each as "algorithm:digest"."""

from collections.abc import Collection
from pathlib import Path

from gpu_setup.model.errors import InputError
from gpu_setup.net.links import Link
from gpu_setup.system import files

ALGORITHMS = ("sha256", "sha384", "sha512")
"""Those that pip takes."""


def _digests(path: Path, pinned: Collection[str]) -> set[str]:
    algorithms = {digest.partition(":")[0] for digest in pinned}
    return {f"{algorithm}:{files.digest(path, algorithm)}" for algorithm in algorithms}


def may_match(link: Link, pinned: Collection[str]) -> bool:
    """As far as can be told without a download."""
    if link.path:
        return not _digests(link.path, pinned).isdisjoint(pinned)
    if link.sha256 and all(digest.startswith("sha256:") for digest in pinned):
        return f"sha256:{link.sha256}" in pinned
    return True


def needs_file(pinned: Collection[str], sha256: str | None) -> bool:
    """Whether `check` does."""
    return bool(pinned) and f"sha256:{sha256}" not in pinned


def mismatch(filename: str) -> InputError:
    message = f"{filename} does not match its hash in the requirements."
    return InputError("hash-mismatch", message, "Check the hashes, and that they are of the build for this machine.")


def check(path: Path, pinned: Collection[str], sha256: str | None = None) -> tuple[str, ...]:
    """`sha256` is the file's, if that has been checked. Returns the hashes that it is now known to have."""
    known = {f"sha256:{sha256}"} if sha256 else set()
    if needs_file(pinned, sha256):
        known |= _digests(path, pinned)
    if pinned and known.isdisjoint(pinned):
        raise mismatch(path.name)
    return tuple(sorted(known))
