"""Reads what a wheel's compiled parts need, mostly by Range, and remembers it.

Most wheels have nothing to do with GPUs, so each gets a small sample first. What stays unread says nothing, and is
judged once it is staged.
"""

import posixpath
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gpu_setup.binaries import elf_head, fatbin, formats, library, sonames, torch_symbols
from gpu_setup.binaries.library import Contents, Library
from gpu_setup.binaries.torch_symbols import TorchSymbols
from gpu_setup.binaries.zip_member import MemberHead
from gpu_setup.cache.store import Store
from gpu_setup.net.links import Link
from gpu_setup.system.tasks import parallel

_HINT = re.compile(r"torch|cuda|gpu|rocm|nvidia|(?<![a-z])(hip|cu1\d)|(^|/)_C\b")
_REGISTERS_KERNELS = ("__cudaRegisterFatBinary", "__hipRegisterFatBinary")
_HASH = re.compile(r"[-.][0-9a-f]{8}(?=\.so)")
_SAMPLED = 2
_MOST_LIBRARIES = 48
_SAMPLE_STEPS = (64 << 10,)
_STEPS = (64 << 10, 256 << 10, 1 << 20)
"""How many compressed bytes of a library to try in turn."""
_KERNEL_STEPS = (256 << 10, 1 << 20, 3 << 20)
_WHOLE_LIBRARIES = 12 << 20
"""Compressed bytes of one wheel for the libraries whose start does not tell; `_KERNELS` likewise for GPU code."""
_KERNELS = 12 << 20


@dataclass(frozen=True)
class _Names:
    names: tuple[str, ...]


def _installed_path(member: zipfile.ZipInfo) -> str:
    return re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)


def _from_whole(head: MemberHead, own_names: Collection[str]) -> Library:
    path = _installed_path(head.member)
    try:
        binary = formats.parse(head.data)
        return library.library(path, binary.imports(), binary.kernels(), own_names)
    except formats.MALFORMED:
        return Library(path)


def _from_start(head: MemberHead, steps: Sequence[int], own_names: Collection[str]) -> Library | None:
    for count in steps:
        head.read(count)
        if head.is_whole:
            return _from_whole(head, own_names)
        try:
            imports = elf_head.imports(head.data)
        except (elf_head.Moved, *formats.MALFORMED):
            return None
        if imports:
            path = _installed_path(head.member)
            # Its own name is among the strings, and so are the names that bundled libraries had before their hashes.
            not_linked = {posixpath.basename(path), *(_HASH.sub("", name) for name in own_names if _HASH.search(name))}
            imports = replace(imports, libraries=tuple(name for name in imports.libraries if name not in not_linked))
            # With the runtime linked statically, nothing at the start says whether there is GPU code.
            may_hold_kernels = any(map(sonames.backend_of, imports.libraries))
            if any(name.startswith(("libcudart", "libamdhip64")) for name in imports.libraries):
                may_hold_kernels = any(name in imports.symbols for name in _REGISTERS_KERNELS)
            return library.library(path, imports, None if may_hold_kernels else (), own_names)
    return None


def _within(heads: Sequence[MemberHead], budget: int, most_each: int) -> list[MemberHead]:
    """The smallest of them, as many as the budget pays for."""
    chosen = []
    for head in sorted(heads, key=lambda head: head.member.compress_size):
        budget -= min(head.member.compress_size, most_each)
        if budget >= 0:
            chosen.append(head)
    return chosen


def _with_kernels(found: Library, head: MemberHead, own_names: Collection[str]) -> Library:
    for count in _KERNEL_STEPS:
        head.read(count)
        if head.is_whole:
            return _from_whole(head, own_names)
        if kernels := fatbin.cuda_targets_in_head(head.data):
            return replace(found, kernels=kernels)
    return found


def _read_libraries(heads: Sequence[MemberHead], own_names: Collection[str]) -> dict[MemberHead, Library]:
    """Those that could be read."""
    from_start = parallel(lambda head: _from_start(head, _STEPS, own_names), heads)
    found = {head: result for head, result in zip(heads, from_start, strict=True) if result}

    def read_whole(head: MemberHead) -> None:
        head.read(head.member.compress_size)
        if head.is_whole:
            found[head] = _from_whole(head, own_names)

    def read_kernels(head: MemberHead) -> None:
        found[head] = _with_kernels(found[head], head, own_names)

    parallel(read_whole, _within([head for head in heads if head not in found], _WHOLE_LIBRARIES, 1 << 62))
    unknown = [head for head, result in found.items() if result.kernels is None and not head.is_whole]
    if len(_within(unknown, _KERNELS, _KERNEL_STEPS[-1])) == len(unknown):  # a part of them would prove nothing
        parallel(read_kernels, unknown)
    return found


def _is_worth_reading(link: Link, heads: Sequence[MemberHead], store: Store, own_names: Collection[str]) -> bool:
    if _HINT.search(link.project) or any(_HINT.search(head.member.filename) for head in heads):
        return True
    requires = store.metadata(link, may_download=False).requires
    if any(_HINT.search(requirement.name) for requirement in requires if not requirement.marker):
        return True
    # The libraries that auditwheel bundles are others' work, and their tables have been moved.
    own_work = [head for head in heads if ".libs/" not in head.member.filename]
    samples = parallel(lambda head: _from_start(head, _SAMPLE_STEPS, own_names), own_work[:_SAMPLED])
    return any(sample and sample.bears_on_gpu for sample in samples)


def _shared_libraries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Largest first."""
    members = [member for member in archive.infolist() if library.FILE_NAME.search(member.filename)]
    return sorted(members, key=lambda member: member.file_size, reverse=True)


def _read(store: Store, link: Link, *, is_known: bool) -> Contents:
    with store.peek(link) as archive:
        members = _shared_libraries(archive)
    fetch = store.ranges(link)
    heads = [MemberHead(fetch, member) for member in members]
    paths = [_installed_path(member) for member in members]
    own_names = set(map(posixpath.basename, paths))
    if not heads or not (is_known or _is_worth_reading(link, heads, store, own_names)):
        return Contents(paths=tuple(paths))
    heads.sort(key=lambda head: not _HINT.search(posixpath.basename(head.member.filename)))
    found = _read_libraries(heads[:_MOST_LIBRARIES], own_names)
    unread = [_installed_path(head.member) for head in heads if head not in found]
    return library.contents(sorted(found.values(), key=lambda result: result.path), paths, unread)


def contents(store: Store, link: Link, *, is_known: bool = False) -> Contents:
    """`is_known` spares the sample, for a package that is known to bear on the GPU."""
    subject = "needs2" if is_known else "sample2"
    return store.remembered(link, subject, Contents, lambda: _read(store, link, is_known=is_known)) or Contents()


def library_paths(store: Store, link: Link) -> tuple[str, ...]:
    def read() -> _Names:
        with store.peek(link) as archive:
            return _Names(tuple(map(_installed_path, _shared_libraries(archive))))

    found = store.remembered(link, "paths1", _Names, read)
    return found.names if found else ()


def stable_symbols(store: Store, torch: Link) -> TorchSymbols:
    def read() -> _Names:
        with store.peek(torch) as archive:
            headers = [info for info in archive.infolist() if torch_symbols.STABLE_HEADER.fullmatch(info.filename)]
        fetch = store.ranges(torch)
        texts = parallel(lambda info: MemberHead(fetch, info).read(info.compress_size).decode("latin-1"), headers)
        return _Names(tuple(sorted(torch_symbols.from_headers(texts).names)))

    found = store.remembered(torch, "stable1", _Names, read)
    return TorchSymbols(frozenset(found.names if found else ()))
