"""The user's .npz of outputs, which is written whole or stays as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.contract.errors import BadInput
from lowtide.contract.running import OUTPUTS
from lowtide.files.npz import is_npz


@contextmanager
def replacing(output: Path, *, inputs: Path | None) -> Iterator[Path]:
    """A file to write, which becomes `output` if the block ends without an error.

    A fault in `output` is found before the block, which may be long.
    """
    with writing(output):
        target = Path(os.path.realpath(output))
        _refuse_clashes(target, inputs)
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = TemporaryDirectory(prefix=".lowtide-", dir=target.parent)
    with staging as folder:
        yield (staged := Path(folder, OUTPUTS))
        with writing(output):
            staged.replace(target)


def _refuse_clashes(output: Path, inputs: Path | None) -> None:
    """Only an .npz is ever replaced, which keeps a model, its weights and its plan safe."""
    if not output.exists():
        return
    if not output.is_file():
        raise BadInput(f"The output {output} is not a regular file. Name one, as in outputs.npz.")
    if inputs is not None and inputs.exists() and output.samefile(inputs):
        raise BadInput(f"The outputs would overwrite {output}, the inputs. Choose another file.")
    if output.stat().st_size and not is_npz(output):
        raise BadInput(
            f"The outputs would overwrite {output}, which is no .npz. "
            "Choose another file, or remove it."
        )


@contextmanager
def writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"The output {output} can't be written: {error.strerror}. Choose another place."
        ) from None
