"""Uploads and artifacts, in a folder or an object store. Nothing is ever held whole in memory."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from lowtide.store.errors import BadSetting, NotFound, Unavailable
from lowtide.store.settings import Settings

_PART_BYTES = 8 << 20
_PARTS_IN_FLIGHT = 2
_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class Download:
    size_bytes: int
    chunks: AsyncIterator[memoryview]


class Blobs:
    """A blob is written once, under a key never used before, and appears only when whole."""

    def __init__(self, settings: Settings) -> None:
        self._store = _open(settings.blob_url or str(settings.data_path("blobs")))

    async def put_stream(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        with _translated():
            await obstore.put_async(
                self._store, key, chunks, chunk_size=_PART_BYTES, max_concurrency=_PARTS_IN_FLIGHT
            )

    def put_file(self, key: str, path: Path) -> None:
        with _translated():
            obstore.put(
                self._store, key, path, chunk_size=_PART_BYTES, max_concurrency=_PARTS_IN_FLIGHT
            )

    async def get_stream(self, key: str) -> Download:
        with _translated():
            blob = await obstore.get_async(self._store, key)
        size_bytes = blob.meta["size"]
        return Download(size_bytes, (memoryview(chunk) async for chunk in blob.stream(_READ_BYTES)))

    def get_file(self, key: str, path: Path) -> None:
        with _translated(), path.open("wb") as file:
            file.writelines(obstore.get(self._store, key).stream(_READ_BYTES))

    def seal(self, folder: str) -> str:
        """A hash of the names, sizes and entity tags there. It changes if any blob does."""
        with _translated():
            found = obstore.list_with_delimiter(self._store, folder)["objects"]
        facts = sorted((blob["path"], blob["size"], blob["e_tag"]) for blob in found)
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def delete(self, *keys: str) -> None:
        for key in keys:
            with suppress(NotFound), _translated():
                obstore.delete(self._store, key)

    def check(self) -> None:
        with _translated():
            obstore.list_with_delimiter(self._store)


def _open(place: str) -> ObjectStore:
    try:
        if "://" not in place:
            return LocalStore(Path(place).expanduser(), mkdir=True, automatic_cleanup=True)
        if place.startswith("file://"):
            return from_url(place, mkdir=True, automatic_cleanup=True)
        if place.startswith("s3://"):
            return from_url(place)
        reason = "its scheme is unknown"
    except (BaseError, OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
    raise BadSetting(
        f"The blob store can't be opened: {reason}. Set LOWTIDE_BLOB_URL to a folder that you "
        "can write to, as in file:///srv/lowtide, or to s3://bucket/prefix."
    )


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise NotFound(
            "The file is not in the blob store. Send the graph again, and check that the API "
            "and its workers have the same LOWTIDE_BLOB_URL."
        ) from error
    except (BaseError, OSError) as error:
        raise Unavailable.because("The blob store", "LOWTIDE_BLOB_URL", error) from error
