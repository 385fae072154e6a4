"""Inflating and CRCs: by zlib-ng where pyproject.toml asks for it, which takes half of zlib's time for the two."""

import zlib
from collections.abc import Iterable, Iterator

_BLOCK = 1 << 20

try:
    from zlib_ng import zlib_ng
except ImportError:
    zlib_ng = None  # type: ignore[assignment]

ERRORS = (zlib.error, zlib_ng.error) if zlib_ng else (zlib.error,)
crc32 = zlib_ng.crc32 if zlib_ng else zlib.crc32


def inflated(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """In blocks of a megabyte at most, so that the caller can stop a stream that outgrows its stated size."""
    inflater = zlib_ng.decompressobj(-zlib.MAX_WBITS) if zlib_ng else zlib.decompressobj(-zlib.MAX_WBITS)
    for block in blocks:
        yield inflater.decompress(block, _BLOCK)
        while inflater.unconsumed_tail and not inflater.eof:
            yield inflater.decompress(inflater.unconsumed_tail, _BLOCK)
    if not inflater.eof:
        yield inflater.flush()
