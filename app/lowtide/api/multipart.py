"""A multipart body as a stream of parts, each a stream of bytes.

Starlette's form parser spools every file to a temporary one first. This reads from the socket only
as fast as the blob store takes the bytes.
"""

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from lowtide.contract.errors import BadInput


@dataclass(frozen=True)
class Part:
    """Its chunks must be read to their end before the next part is asked for."""

    name: str
    filename: str | None
    chunks: AsyncIterator[bytes]


def is_multipart(request: Request) -> bool:
    media_type, _ = parse_options_header(request.headers.get("content-type"))
    return media_type.lower() == b"multipart/form-data"


async def read_parts(content_type: str, body: AsyncIterator[bytes]) -> AsyncIterator[Part]:
    pieces = _pieces(content_type, body)
    async for piece in pieces:
        if isinstance(piece, _Start):
            _, fields = parse_options_header(piece.disposition)
            name, filename = fields.get(b"name", b""), fields.get(b"filename")
            # Browsers, curl and httpx all write a quote in a file's name this way.
            filename = filename and filename.replace(b"%22", b'"')
            yield Part(_text(name), None if filename is None else _text(filename), _content(pieces))


@dataclass(frozen=True)
class _Start:
    disposition: bytes


_Piece = _Start | bytes | None
"""A part's start, some of its content, or its end."""


class _Splitter:
    """Turns the parser's callbacks into a queue of pieces."""

    def __init__(self, boundary: bytes) -> None:
        self.pieces: deque[_Piece] = deque()
        self.complete = False
        self._field, self._value = bytearray(), bytearray()
        self._headers: dict[bytes, bytes] = {}
        self.parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_field": lambda data, start, end: self._field.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._start_content,
                "on_part_data": lambda data, start, end: self.pieces.append(data[start:end]),
                "on_part_end": lambda: self.pieces.append(None),
                "on_end": self._end_body,
            },
        )

    def _end_header(self) -> None:
        self._headers[bytes(self._field).lower()] = bytes(self._value)
        self._field.clear()
        self._value.clear()

    def _start_content(self) -> None:
        self.pieces.append(_Start(self._headers.get(b"content-disposition", b"")))

    def _end_body(self) -> None:
        self.complete = True


async def _pieces(content_type: str, body: AsyncIterator[bytes]) -> AsyncIterator[_Piece]:
    _, parameters = parse_options_header(content_type)
    if not (boundary := parameters.get(b"boundary")):
        raise BadInput("The Content-Type has no boundary. Let your HTTP client set that header.")
    try:
        splitter = _Splitter(boundary)
        async for chunk in body:
            splitter.parser.write(chunk)
            while splitter.pieces:
                yield splitter.pieces.popleft()
    except FormParserError as error:
        raise BadInput(f"The body is not valid multipart/form-data: {error}.") from None
    if not splitter.complete:
        raise BadInput("The multipart body stops before its closing boundary. Send it again.")


async def _content(pieces: AsyncIterator[_Piece]) -> AsyncIterator[bytes]:
    while isinstance(piece := await anext(pieces), bytes):
        yield piece


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
