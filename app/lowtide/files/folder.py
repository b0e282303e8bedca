"""The user's output folder, which gets a whole job's artifacts or stays as it was.

A file there is replaced or deleted only if the folder's manifest shows that lowtide wrote it and
that it is unchanged. Any other file is left alone, and a job that needs its name is refused.
"""

import fnmatch
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.results import Result
from lowtide.contract.wording import listing
from lowtide.files.external_data import data_paths
from lowtide.files.staging import locked, needing_room, staging_in, writing

MANIFEST = ".lowtide.json"

RESULT = "result.json"
REPORT = "report.html"
MODEL = "model.onnx"

NO_FOLDER = "The job needs a folder for its artifacts. Name one, as in -o out."

_ARTIFACT = re.compile(
    r"(model|stage-\d+)\.onnx(\.data)?|plan\.(json|csv)|report\.html|result\.json"
    r"|dump-\d+-\w+\.(onnx|json|csv)|dump\.data"
)
_DUMPS = ("dump.data", *(f"dump-[0-9][0-9]-*.{kind}" for kind in ("onnx", "json", "csv")))

Scope = Literal["whole", "part", "dry_run"]
"""The whole of a job's artifacts displaces an earlier job's, and a part is added to them. A dry
run's result is dropped if the folder holds a real one."""


class Manifest(BaseModel, frozen=True):
    """The hidden file in an output folder that says which files there are lowtide's.

    Names are only ever looked up in it, so no entry can lead outside its folder.
    """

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


def artifact_names(
    options: Options, *, is_model: bool = False, external_data: bool = False
) -> list[str]:
    """What an optimizing job will write, as shell patterns."""
    if options.dry_run:
        return [RESULT]
    stages = [f"stage-{at}.onnx" for at in range(options.stages)] if options.stages > 1 else []
    models = [MODEL, *stages] if is_model else []
    data = [f"{name}.data" for name in models if external_data or options.memory == "process"]
    dumps = _DUMPS if options.dump else ()
    return [RESULT, REPORT, "plan.json", "plan.csv", *models, *data, *dumps]


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    scope: Scope = "whole"
    inputs: Sequence[Path | None] = ()
    """The job's own files, which are kept even if lowtide wrote them."""

    @property
    def place(self) -> str:
        return f"the output folder {self.path}"

    @contextmanager
    def publishing(self, patterns: Sequence[str]) -> Iterator[Path]:
        """A staging folder, whose files move into this one if the block ends without an error.

        The names that the block will write are checked before it, and those that it wrote after.
        """
        with ExitStack() as cleanup:
            with writing(self.place):
                if self.path.is_file():
                    raise BadInput(f"The output {self.path} is a file. Name a folder.")
                staging = cleanup.enter_context(staging_in(self.path))
            self.check(patterns)
            with needing_room(self.place):
                yield staging
            with writing(self.place):
                new = Manifest.of(staging.iterdir())
                with locked(self.path):
                    if not (self.scope == "dry_run" and _holds_result(self.path)):
                        self._publish(staging, new)

    def check(self, patterns: Sequence[str]) -> None:
        """While publishing, refuse more names if a file that must be kept has one of them."""
        with writing(self.place), locked(self.path):
            present = [file.name for file in self.path.iterdir()]
            needed = {name for pattern in patterns for name in fnmatch.filter(present, pattern)}
            self._displaced(Manifest.read(self.path), needed)

    def _publish(self, staging: Path, new: Manifest) -> None:
        """Old files all leave before a new one comes, and an error moves everything back.

        result.json leaves first and comes last, so where it exists the rest is there too.
        Meanwhile the manifest lists both sets, so the job after a killed one may replace either.
        """
        old, present = Manifest.read(self.path), [file.name for file in self.path.iterdir()]
        stale = [*filter(_ARTIFACT.fullmatch, present)] if self.scope == "whole" else []
        leaving = self._displaced(old, new.sha256, stale)
        staying = old.only({*present} - {*leaving, *stale})

        during, after, aside = (staging.with_name(name) for name in ("during", "after", "old"))
        (old.only(present) | new).write(during)
        (staying | new).write(after)
        aside.mkdir()
        moves = [(self.path / name, aside / name) for name in _result_last(leaving)[::-1]]
        moves += [(staging / name, self.path / name) for name in _result_last(new.sha256)]
        during.replace(self.path / MANIFEST)
        _move_all(moves)
        after.replace(self.path / MANIFEST)

    def _displaced(
        self, manifest: Manifest, needed: Iterable[str], stale: Iterable[str] = ()
    ) -> list[str]:
        """The files that make way: all whose names are `needed`, and the `stale` ones that may."""
        in_the_way = sorted(name for name in needed if os.path.lexists(self.path / name))
        names = sorted({*in_the_way, *stale})
        reasons = {name: why for name in names if (why := self._reason_to_keep(name, manifest))}
        removable = [name for name in names if name not in reasons]
        reasons |= self._weights_in_use(removable, manifest)
        if kept := [name for name in in_the_way if name in reasons]:
            # Of several, the one that may have cost the most to make is named first.
            first = MODEL if MODEL in kept else kept[0]
            others = listing([name for name in kept if name != first])
            raise BadInput(
                f"The artifacts would overwrite {self.path / first}, which {reasons[first]}. "
                + (f"They would also overwrite {others}. Move those" if others else "Move it")
                + " away, or choose another output folder."
            )
        return [name for name in removable if name not in reasons]

    def _reason_to_keep(self, name: str, manifest: Manifest) -> str | None:
        file = self.path / name
        if is_among(file, self.inputs):
            return "is this job's input"
        if file.is_symlink():
            return "is a link"
        if file.is_dir():
            return "is a folder"
        if name not in manifest.sha256:
            return "lowtide has no record of writing"
        return None if manifest.matches(file) else "has changed since lowtide wrote it"

    def _weights_in_use(self, leaving: Sequence[str], manifest: Manifest) -> dict[str, str]:
        """A model that was renamed or edited still reads the data file that it came with."""
        if not (data := [name for name in leaving if name.endswith(".data")]):
            return {}
        others = (model for model in self.path.glob("*.onnx") if model.name not in leaving)
        staying = [model for model in others if not manifest.matches(model)]
        reasons = {}
        for model in (*staying, *filter(None, self.inputs)):
            role = "this job's input " if model in self.inputs else ""
            weights = data_paths(model)
            for name in data:
                if is_among(self.path / name, weights):
                    reasons[name] = f"holds the weights of {role}{model}"
        return reasons


def folder_for(
    output: Path | None, options: Options, inputs: Sequence[Path | None]
) -> OutputFolder | None:
    """Where an optimizing job publishes. A dry run leaves a folder that holds a result alone."""
    if output is None or (options.dry_run and _holds_result(output)):
        return None
    return OutputFolder(output, "dry_run" if options.dry_run else "whole", inputs)


def is_among(file: Path, others: Iterable[Path | None]) -> bool:
    """Also under another name, or through a link."""
    return file.exists() and any(each and each.exists() and file.samefile(each) for each in others)


def model_in(folder: Path) -> Path:
    if not (folder / MODEL).is_file():
        raise BadInput(
            f"The folder {folder} has no {MODEL}. Name a model, or a folder that lowtide optimize "
            "wrote for one."
        )
    return folder / MODEL


def _holds_result(folder: Path) -> bool:
    with suppress(OSError, ValidationError):
        file = folder / RESULT
        return file.is_file() and bool(Result.model_validate_json(file.read_bytes()))
    return False


def _result_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: name == RESULT)


def _move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    with ExitStack() as undo:
        for source, target in moves:
            undo.callback(_move_back, source, target)  # First, as Ctrl-C may come at any time.
            source.replace(target)
        undo.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)
