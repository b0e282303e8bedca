"""Paths and arrays as a caller in Python gives them, turned into files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.typing import ArrayLike

from lowtide.contract.errors import BadInput
from lowtide.files.npz import write_npz

AnyPath = str | PathLike[str]
Inputs = AnyPath | Mapping[str, ArrayLike]


def as_path(argument: str, given: object) -> Path:
    if isinstance(given, str | PathLike):
        return Path(given)
    raise BadInput(
        f"{argument} must be a path, not {type(given).__name__}. "
        "Save what is in memory to a file, and pass its path."
    )


@contextmanager
def as_file(inputs: Inputs | None) -> Iterator[Path | None]:
    if not isinstance(inputs, Mapping):
        yield None if inputs is None else as_path("inputs", inputs)
        return
    with TemporaryDirectory(prefix="lowtide-") as folder:
        path = Path(folder, "inputs.npz")
        write_npz(inputs, path, role="sample input")
        yield path
