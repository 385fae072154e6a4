"""Which addresses are the public ones of PyTorch and of the GPUs' makers, and what a mirror puts in their place."""

import re

from gpu_setup.model.errors import InputError
from gpu_setup.text import without_userinfo

_PYTORCH = re.compile(r"https?://download(-r2)?\.pytorch\.org/")
_AMD = re.compile(r"https?://([\w-]+\.)*repo\.(amd|radeon)\.com/")
_OTHERS = re.compile(r"https?://([\w-]+\.)*(nvidia|amd|intel)\.com(:\d+)?(/|$)")


def is_vendor_index(url: str) -> bool:
    """Whether it is one of those that publish torch itself, among which the build decides."""
    return bool(_PYTORCH.match(url) or _AMD.match(url))


def is_vendors(url: str) -> bool:
    """Whether it is any vendor's, NVIDIA's included. With a login it is taken for a private one."""
    return url == without_userinfo(url) and (is_vendor_index(url) or bool(_OTHERS.match(url)))


def path_below_pytorch(url: str) -> str | None:
    """What follows /whl in an address of PyTorch's, which a mirror has below its own."""
    host = _PYTORCH.match(url)
    found = re.fullmatch(r"whl(/.*|)", url[host.end() :]) if host else None
    return found[1] if found else None


def mirrored(url: str, mirror: str | None) -> str:
    """The same address on the mirror, if it is PyTorch's."""
    path = path_below_pytorch(url)
    return f"{mirror.rstrip('/')}{path}" if mirror and path is not None else url


def ruled_out_by_mirror(lock: str, url: str) -> InputError:
    message = f"{lock} names {url}. --mirror rules that host out, and none of your sources has the file."
    return InputError("lock-mismatch", message, "Give that file with --find-links, or leave out --mirror.")
