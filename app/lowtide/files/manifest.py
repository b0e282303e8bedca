"""The hidden file in an output folder that says which files there are lowtide's."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from lowtide.contract.errors import BadInput

MANIFEST = ".lowtide.json"


class Manifest(BaseModel, frozen=True):
    """Names are only ever looked up in it, so no entry can lead outside its folder."""

    version: Literal[1]
    sha256: dict[str, list[str]]
    """By file name. While a file is being replaced, it has the old hash and the new one."""

    @classmethod
    def of(cls, files: Iterable[Path]) -> Self:
        return cls(version=1, sha256={file.name: [_hash(file)] for file in files})

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not os.path.lexists(path := folder / MANIFEST):
            return cls.of(())
        try:
            return cls.model_validate_json(path.read_bytes() if _is_regular(path) else b"")
        except ValidationError:
            raise BadInput(
                f"{path} is not lowtide's record of the files that it wrote there, or is damaged. "
                "Remove it, or choose another output folder."
            ) from None

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def matches(self, file: Path) -> bool:
        """Whether lowtide wrote this file, and it is unchanged. lowtide writes no links."""
        hashes = self.sha256.get(file.name)
        return hashes is not None and _is_regular(file) and _hash(file) in hashes

    def only(self, names: Iterable[str]) -> Self:
        kept = {name: self.sha256[name] for name in names if name in self.sha256}
        return type(self)(version=1, sha256=kept)

    def __or__(self, other: Self) -> Self:
        both = {
            name: sorted({*self.sha256.get(name, ()), *other.sha256.get(name, ())})
            for name in sorted({*self.sha256, *other.sha256})
        }
        return type(self)(version=1, sha256=both)


def _is_regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
