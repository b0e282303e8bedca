"""The fields of a serialized protobuf message, found without reading their contents."""

import mmap
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from google.protobuf.message import DecodeError

Buffer = bytes | mmap.mmap

SIZED = 2

_VARINT = 0
_FIXED_BYTES: Mapping[int, int] = {1: 8, 5: 4}
_LONGEST_VARINT_BYTES = 10


class Field(NamedTuple):
    """One field's place in a buffer: its tag is at `start` and its contents at `contents`."""

    number: int
    sized: bool
    start: int
    contents: int
    end: int


def fields(buffer: Buffer, start: int, end: int) -> Iterator[Field]:
    while start < end:
        tag, contents = _read_varint(buffer, start, end)
        number, encoding = divmod(tag, 8)
        if encoding == _VARINT:
            _, stop = _read_varint(buffer, contents, end)
        elif encoding == SIZED:
            length, contents = _read_varint(buffer, contents, end)
            stop = contents + length
        elif encoding in _FIXED_BYTES:
            stop = contents + _FIXED_BYTES[encoding]
        else:
            raise DecodeError(f"byte {start:,} starts no field")
        if number == 0:
            raise DecodeError(f"byte {start:,} starts no field")
        if stop > end:
            raise DecodeError(f"the field at byte {start:,} lacks its last {stop - end:,} bytes")
        yield Field(number, encoding == SIZED, start, contents, stop)
        start = stop


def _read_varint(buffer: Buffer, start: int, end: int) -> tuple[int, int]:
    if start < end and (first := buffer[start]) < 0x80:
        return first, start + 1
    value = 0
    for at in range(start, min(end, start + _LONGEST_VARINT_BYTES)):
        value |= (buffer[at] & 0x7F) << 7 * (at - start)
        if buffer[at] < 0x80:
            return value, at + 1
    raise DecodeError(f"the number at byte {start:,} has no end")
