"""A single file that the user names as an output, which is written whole or stays as it was."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from lowtide.contract.errors import BadInput
from lowtide.files.external_data import data_paths
from lowtide.files.folder import MODEL, is_among
from lowtide.files.npz import is_npz
from lowtide.files.staging import needing_room, staging_in, writing


def replacing_npz(
    output: Path, *, model: Path | None, inputs: Path | None
) -> AbstractContextManager[Path]:
    """For the outputs of running `model`, a file or a folder, on `inputs`."""
    return _replacing(output, partial(_check_npz, model=model, inputs=inputs))


def replacing_model(output: Path) -> AbstractContextManager[Path]:
    """For a model, beside which a file of external data may be written."""
    return _replacing(output, lambda _: None)


@contextmanager
def _replacing(output: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """A file to write, which becomes `output` if the block ends without an error.

    A fault in `output` is found before the block, which may be long, and looked for again after it.
    """
    place = f"the output {output}"
    with ExitStack() as cleanup:
        with writing(place):
            target = Path(os.path.realpath(output))
            if target.exists() and not target.is_file():
                what = "a folder, not" if target.is_dir() else "not"
                raise BadInput(f"The output {output} is {what} a regular file. Name a file.")
            check(target)
            staging = cleanup.enter_context(staging_in(target.parent))
        with needing_room(place):
            yield (staged := staging / target.name)
        with writing(place):
            check(target)
            for data in set(staging.iterdir()) - {staged}:
                _check_data(target.with_name(data.name), target)
                data.replace(target.with_name(data.name))
            staged.replace(target)


def _check_npz(output: Path, *, model: Path | None, inputs: Path | None) -> None:
    """Only an .npz is ever replaced, which keeps a model and its plan safe."""
    if not output.exists():
        return
    if is_among(output, [inputs]):
        what = "the inputs"
    elif output.stat().st_size and not is_npz(output):
        what = "which is no .npz"
    elif model and is_among(output, data_paths(model / MODEL if model.is_dir() else model)):
        what = "the model's weights"
    else:
        return
    raise BadInput(f"The outputs would overwrite {output}, {what}. Choose another file.")


def _check_data(data: Path, model: Path) -> None:
    """The user named the model, so only data that belongs to that model goes with it."""
    if os.path.lexists(data) and not is_among(data, data_paths(model)):
        raise BadInput(
            f"The model's weights would overwrite {data}. Move it away, or choose another name."
        )
