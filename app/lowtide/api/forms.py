"""The forms that carry files: reading one into the blob store, and describing it in OpenAPI."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from lowtide.api.bodies import stream_body
from lowtide.api.multipart import Part, is_multipart, read_parts
from lowtide.contract.documents import parse_json
from lowtide.contract.errors import BadInput, BadOption
from lowtide.contract.jobs import Envelope, Upload
from lowtide.contract.limits import MOST_FORM_FIELD_BYTES
from lowtide.contract.options import Options, parse_options
from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import suggestion
from lowtide.store.errors import TooLarge
from lowtide.store.tables import UploadKind
from lowtide.store.uploads import Received, Uploads

_FRAMING_BYTES = 64 << 10


@dataclass(frozen=True)
class FileField:
    kind: UploadKind
    description: str
    example: str
    required: bool = True


GRAPH = FileField(
    "graph",
    "An ONNX model, a zip of one with its external data, a cost graph or a buffer list.",
    "model.onnx",
)


@dataclass(frozen=True)
class FilledForm:
    files: Mapping[str, Upload]
    options: Options
    envelope: Envelope


@dataclass(frozen=True)
class Form:
    files: Mapping[str, FileField]
    takes_options: bool = False

    async def read(self, request: Request, uploads: Uploads, hold: str | None) -> FilledForm:
        """Files are kept only if the whole form is valid, and then as `Uploads.keep` says."""
        self._check_type(request)
        await self._check_room(request, uploads)
        received: dict[str, Received] = {}
        options, envelope = Options(), Envelope()
        try:
            async for part in self._known_parts(request, uploads.most_bytes):
                if part.name == "options":
                    options = parse_options(await _text(part))
                elif part.name in Envelope.model_fields:
                    envelope = _with_field(envelope, part.name, await _text(part))
                elif part.filename:
                    kind = self.files[part.name].kind
                    received[part.name] = await uploads.receive(kind, part.filename, part.chunks)
                elif await _text(part):
                    raise BadInput(
                        f"{part.name} came as text, not as a file. {self._how(part.name)}"
                    )
            for name, file in self.files.items():
                if file.required and name not in received:
                    raise BadInput(f"The form has no file {name}. {self._how(name)}")
            kept = {
                name: await run_in_threadpool(uploads.keep, file, hold)
                for name, file in received.items()
            }
        except Exception:
            await run_in_threadpool(uploads.discard, *received.values())
            raise
        return FilledForm(kept, options, envelope)

    def openapi(self) -> dict[str, Any]:
        properties: dict[str, Any] = {
            name: {"type": "string", "format": "binary", "description": file.description}
            for name, file in self.files.items()
        }
        required = [name for name, file in self.files.items() if file.required]
        form: dict[str, Any] = {
            "schema": {"type": "object", "properties": properties, "required": required}
        }
        if self.takes_options:
            # Swagger UI sends each field's example unless it is changed, so these ask for nothing.
            properties["options"] = {
                "$ref": "#/components/schemas/Options",
                "description": 'As in `{"dims": {"batch": 8}, "budget": "50%"}`.',
                "examples": [{}],
            }
            properties |= Envelope.model_json_schema()["properties"]
            properties["webhook"]["examples"] = [""]
            form["encoding"] = {"options": {"contentType": "application/json"}}
        return {"requestBody": {"required": True, "content": {"multipart/form-data": form}}}

    def _check_type(self, request: Request) -> None:
        if not is_multipart(request):
            first = next(iter(self.files))
            raise BadInput(f"The body must be multipart/form-data. {self._how(first)}")

    async def _check_room(self, request: Request, uploads: Uploads) -> None:
        other_bytes = 2 * MOST_FORM_FIELD_BYTES if self.takes_options else _FRAMING_BYTES
        if (least_bytes := int(request.headers.get("content-length", 0)) - other_bytes) > 0:
            kinds = [file.kind for file in self.files.values()]
            await run_in_threadpool(uploads.expect, kinds, least_bytes)

    async def _body(self, request: Request, most_file_bytes: int) -> AsyncIterator[bytes]:
        """Bounded as a whole too, since a body may hold any amount outside its parts."""
        most_bytes = len(self.files) * most_file_bytes + 2 * MOST_FORM_FIELD_BYTES
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise TooLarge.over(most_file_bytes)
        stream_body(request)
        size_bytes = 0
        async for chunk in request.stream():
            if (size_bytes := size_bytes + len(chunk)) > most_bytes:
                raise TooLarge.over(most_file_bytes)
            yield chunk

    async def _known_parts(self, request: Request, most_file_bytes: int) -> AsyncIterator[Part]:
        body = self._body(request, most_file_bytes)
        known = (
            [*self.files, "options", *Envelope.model_fields]
            if self.takes_options
            else list(self.files)
        )
        seen = set()
        async for part in read_parts(request.headers["content-type"], body):
            if len(known) == 1 and part.filename:
                # With one field, there is no doubt which is meant.
                part = replace(part, name=known[0])
            if self.takes_options and part.name in Options.model_fields:
                raise BadOption(
                    f"{part.name} is an option, not a field of the form. "
                    f"""Put it in the field options, as in {{"{part.name}": ...}}."""
                )
            if part.name not in known:
                raise BadInput(
                    f"The form has no field {part.name!r}. {suggestion(part.name, known)}"
                )
            if part.name in seen:
                raise BadInput(f"The form has {part.name} twice. Send it once.")
            seen.add(part.name)
            yield part

    def _how(self, name: str) -> str:
        return f"With curl, send it as -F {name}=@{self.files[name].example}."


def _with_field(envelope: Envelope, name: str, text: bytes) -> Envelope:
    """A field holds a JSON object or plain text. An empty one counts as left out."""
    try:
        if not (plain := text.decode(json.detect_encoding(text)).strip()):
            return envelope
        value = parse_json(plain) if plain.startswith("{") else plain
    except ValueError as error:
        raise BadInput(f"The field {name} is not JSON in UTF-8: {error}.") from None
    try:
        return Envelope.model_validate(dict(envelope) | {name: value})
    except ValidationError as error:
        faults = [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None


async def _text(part: Part) -> bytes:
    text = bytearray()
    async for chunk in part.chunks:
        text += chunk
        if len(text) > MOST_FORM_FIELD_BYTES:
            raise BadInput(
                f"The field {part.name} holds more than the limit of "
                f"{format_bytes(MOST_FORM_FIELD_BYTES)} of text. "
                "If it is a file, give it a filename."
            )
    return bytes(text)
