"""The plan cache of the command line and of `lowtide.optimize`: a file for each entry."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkstemp

from lowtide.contract.data_folder import data_folder
from lowtide.contract.plan_cache import MOST_ENTRY_BYTES

_ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{64}|\.[0-9a-f]{64}\.\w+")
"""A key is a SHA-256. The data folder may be one of the user's, with other files in it."""


@dataclass(frozen=True)
class FolderStore:
    """Safe for many processes at once. A folder that can't be used is an empty cache."""

    folder: Path
    most_bytes: int = 256 << 20
    most_entries: int = 2000

    def get(self, key: str) -> bytes | None:
        path = self.folder / key
        try:
            with path.open("rb") as file:
                entry = file.read(MOST_ENTRY_BYTES)
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return entry

    def put(self, key: str, entry: bytes) -> None:
        with suppress(OSError):
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._write(key, entry)
            self._evict()

    def _write(self, key: str, entry: bytes) -> None:
        descriptor, name = mkstemp(dir=self.folder, prefix=f".{key}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(entry)
            Path(name).replace(self.folder / key)
        finally:
            Path(name).unlink(missing_ok=True)

    def _evict(self) -> None:
        """The least recently used go first, and in time also what a killed writer left."""
        files = []
        for path in self.folder.iterdir():
            if not _ENTRY_OR_DRAFT.fullmatch(path.name):
                continue
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        kept_bytes = 0
        for rank, (_, size, path) in enumerate(sorted(files, reverse=True)):
            kept_bytes += size
            if kept_bytes > self.most_bytes or rank >= self.most_entries:
                with suppress(OSError):
                    path.unlink()


def local_plans() -> FolderStore:
    return FolderStore(data_folder() / "plans")
