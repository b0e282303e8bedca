"""Uploads and artifacts, in a folder or an object store. Nothing is ever held whole in memory."""

import asyncio
import hashlib
import math
import shutil
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from lowtide.store.blobs.buckets import Patience, open_bucket
from lowtide.store.breaker import Breaker
from lowtide.store.errors import BadSetting, NotFound, Unavailable
from lowtide.store.settings import Settings

_PART_BYTES = 8 << 20
_PART_SECONDS = 30.0
"""For a part of that size. The store is silent while one is sent, so this bounds the sending."""
_PARTS_IN_FLIGHT = 2
_MOST_S3_PARTS = 10_000
_MOST_S3_BYTES = 5 << 40
_RANGE_BYTES = 32 << 20
"""A download is many requests, since only a young one is resumed if its connection breaks."""
_READ_BYTES = 1 << 20
_ANSWER = Patience(silence_seconds=5, retries=3, retry_seconds=3, first_pause_seconds=0.1)


@dataclass(frozen=True)
class Download:
    size_bytes: int
    chunks: AsyncIterator[memoryview]


class Blobs:
    """A blob is written once, under a key never used before, and appears only when whole."""

    def __init__(self, settings: Settings, *, in_use: bool = False) -> None:
        """A folder is made if it is missing, unless it is `in_use` and so has gone missing."""
        place = settings.blob_url or str(settings.data_path("blobs"))
        if in_use:
            _require_folder(place)
        self._store = _open(place, _ANSWER)
        self._root = self._store.prefix if isinstance(self._store, LocalStore) else None
        self._upload_part_bytes = self._part_bytes(settings.max_upload_size)
        self._bulk = _open(place, _transfer_patience(self._upload_part_bytes))
        self._breaker = Breaker(self._probe, BaseError, slow_seconds=_ANSWER.silence_seconds / 2)

    async def put_stream(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        """For up to the limit on an upload."""
        await asyncio.to_thread(self.check)  # A silent store would take long to fail a write.
        part_bytes = self._upload_part_bytes
        with self._reaching():
            await obstore.put_async(
                self._bulk, key, chunks, chunk_size=part_bytes, max_concurrency=_PARTS_IN_FLIGHT
            )

    def put_file(self, key: str, path: Path) -> None:
        with self._reaching():
            part_bytes = self._part_bytes(path.stat().st_size)
            obstore.put(
                self._bulk, key, path, chunk_size=part_bytes, max_concurrency=_PARTS_IN_FLIGHT
            )

    async def get_stream(self, key: str) -> Download:
        with self._reaching(), _found():
            if self._root is not None:
                return await asyncio.to_thread(_local_download, self._root / key)
            size_bytes = (await obstore.head_async(self._store, key))["size"]

        async def chunks() -> AsyncIterator[memoryview]:
            for span in _ranges(size_bytes):
                piece = await obstore.get_async(self._bulk, key, options={"range": span})
                async for chunk in piece.stream(_READ_BYTES):
                    yield memoryview(chunk)

        return Download(size_bytes, chunks())

    def get_file(self, key: str, path: Path) -> None:
        with self._reaching(), _found():
            if self._root is not None:
                shutil.copyfile(self._root / key, path)
                return
            with path.open("wb") as file:
                for span in _ranges(obstore.head(self._store, key)["size"]):
                    piece = obstore.get(self._bulk, key, options={"range": span})
                    file.writelines(piece.stream(_READ_BYTES))

    def is_missing(self, key: str) -> bool:
        """False also if the store can't say."""
        with suppress(Unavailable), self._reaching():
            try:
                obstore.head(self._store, key)
            except FileNotFoundError:
                return True
        return False

    def seal(self, folder: str) -> str:
        """A hash of the names, sizes and entity tags there. It changes if any blob does."""
        with self._reaching():
            found = obstore.list_with_delimiter(self._store, folder)["objects"]
        env = sorted((blob["path"], blob["size"], blob["e_tag"]) for blob in found)
        return hashlib.sha256(repr(env).encode()).hexdigest()

    def remove(self, key: str) -> None:
        """A blob, or a folder of them if the key ends in a slash.

        Half-written files go too. A bucket's unfinished uploads are left to its lifecycle rule.
        """
        with self._reaching():
            if self._root is not None:
                _remove_files(self._root / key)
            elif key.endswith("/"):
                for blob in obstore.list_with_delimiter(self._store, key)["objects"]:
                    self._delete(blob["path"])
            else:
                self._delete(key)

    def check(self) -> None:
        with self._reaching():
            self._probe()

    def _part_bytes(self, size_bytes: int) -> int:
        if self._root is not None:
            return _PART_BYTES
        return max(_PART_BYTES, math.ceil(min(size_bytes, _MOST_S3_BYTES) / _MOST_S3_PARTS))

    def _probe(self) -> None:
        obstore.list_with_delimiter(self._store)

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            obstore.delete(self._store, key)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            # A volume that is not mounted must not pass for an empty one.
            if self._root is not None and not self._root.is_dir():
                raise NotADirectoryError("its folder is missing")
            with self._breaker.guard():
                yield
        except (BaseError, OSError) as error:
            raise Unavailable.because("The blob store", "LOWTIDE_BLOB_URL", error) from error


def _transfer_patience(part_bytes: int) -> Patience:
    """A part that has used all its time is still sent again, and so is its repeat."""
    part_seconds = _PART_SECONDS * part_bytes / _PART_BYTES
    return Patience(
        part_seconds, retries=8, retry_seconds=2.5 * part_seconds, first_pause_seconds=0.5
    )


def _ranges(size_bytes: int) -> Iterator[tuple[int, int]]:
    for start in range(0, size_bytes, _RANGE_BYTES):
        yield start, min(start + _RANGE_BYTES, size_bytes)


def _local_download(path: Path) -> Download:
    """obstore would read the file 8 KiB at a time, with a switch of threads for each."""
    size_bytes, file = path.stat().st_size, path.open("rb")

    async def chunks() -> AsyncIterator[memoryview]:
        with file:
            while chunk := await asyncio.to_thread(file.read, _READ_BYTES):
                yield memoryview(chunk)

    return Download(size_bytes, chunks())


def _remove_files(path: Path) -> None:
    """obstore writes to NAME#1 and then renames it. It neither lists nor deletes such a file."""
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.exists():
            path.unlink()
        else:
            for unfinished in path.parent.glob(f"{path.name}#*"):
                unfinished.unlink()


def _require_folder(place: str) -> None:
    path = unquote(urlsplit(place).path) if place.startswith("file://") else place
    if "://" not in path and not Path(path).expanduser().exists():
        raise Unavailable(
            f"The blob store's folder {path} is missing, and the database lists files in it. "
            "Put it back, or check LOWTIDE_BLOB_URL. If its files are lost, make it anew."
        )


def _open(place: str, patience: Patience) -> ObjectStore:
    try:
        if "://" not in place:
            return LocalStore(Path(place).expanduser(), mkdir=True)
        if place.startswith("file://"):
            return from_url(place, mkdir=True)
        if place.startswith("s3://"):
            return open_bucket(place, patience)
        reason = "its scheme is unknown"
    except (BaseError, OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
    raise BadSetting(
        f"The blob store can't be opened: {reason}. Set LOWTIDE_BLOB_URL to a folder that you "
        "can write to, as in file:///srv/lowtide, or to s3://bucket/prefix."
    )


@contextmanager
def _found() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise NotFound(
            "The file is not in the blob store. Send the graph again, and check that the API "
            "and its workers have the same LOWTIDE_BLOB_URL."
        ) from error
