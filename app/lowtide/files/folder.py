"""The user's output folder, which gets a whole job's artifacts or stays as it was."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from lowtide.contract.errors import BadInput
from lowtide.contract.results import Result
from lowtide.files.external_data import mentions

RESULT = "result.json"
REPORT = "report.html"
MODEL = "model.onnx"

NO_FOLDER = "The job needs a folder for its artifacts. Name one, as in -o out."

_MODEL_FILES = re.compile(r"(model|stage-\d+)\.onnx(\.data)?")
_OTHER_FILES = re.compile(
    r"plan\.(json|csv)|report\.html|result\.json|dump-\d+-\w+\.(onnx|json|csv)|dump\.data"
)


@contextmanager
def publishing(
    folder: Path, *, graph: Path | None = None, inputs: Path | None = None, whole: bool = True
) -> Iterator[Path]:
    """A staging folder, whose files move into `folder` if the block ends without an error.

    If they are the `whole` of a job's artifacts, an earlier job's make way for them.
    """
    with ExitStack() as cleanup:
        try:
            _refuse_clashes(folder, graph, inputs)
            for missing in reversed([p for p in (folder, *folder.parents) if not p.exists()]):
                missing.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, missing)
            # Inside the folder, so that publishing is renaming and never a copy that stops halfway.
            staging = cleanup.enter_context(TemporaryDirectory(prefix=".lowtide-", dir=folder))
        except OSError as error:
            raise BadInput(
                f"The output folder {folder} can't be written to: {error.strerror}. "
                "Choose another folder."
            ) from None
        yield Path(staging)
        if whole:
            _remove_earlier(folder)
        _publish(Path(staging), folder)


def _refuse_clashes(folder: Path, graph: Path | None, inputs: Path | None) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"The output {folder} is a file. Name a folder for the artifacts.")
    for artifact in _named(folder, _MODEL_FILES, _OTHER_FILES):
        if artifact.is_dir():
            raise BadInput(f"{artifact} is a folder. Remove it, or choose another output folder.")
        if artifact.exists() and _is_input(artifact, graph, inputs):
            raise BadInput(
                f"The artifacts would overwrite {artifact}, which is this job's input. "
                "Choose another output folder."
            )


def _is_input(artifact: Path, graph: Path | None, inputs: Path | None) -> bool:
    given = [path for path in (graph, inputs) if path and path.is_file()]
    if any(artifact.samefile(path) for path in given):
        return True
    if graph is None or graph not in given or not artifact.parent.samefile(graph.parent):
        return False
    return artifact.suffix == ".data" and mentions(graph, artifact.name.encode())


def _remove_earlier(folder: Path) -> None:
    """result.json goes first and comes back last: where it exists, the rest belongs to it."""
    earlier = earlier_result(folder)
    (folder / RESULT).unlink(missing_ok=True)
    if earlier is not None:
        # A model.onnx that no result accounts for is the user's own, and is never deleted.
        patterns = (_MODEL_FILES, _OTHER_FILES) if earlier.kind == "onnx" else (_OTHER_FILES,)
        for stale in _named(folder, *patterns):
            stale.unlink()


def _publish(staging: Path, folder: Path) -> None:
    for artifact in sorted(staging.iterdir(), key=lambda path: path.name == RESULT):
        artifact.replace(folder / artifact.name)


def model_in(folder: Path) -> Path:
    if not (folder / MODEL).is_file():
        raise BadInput(
            f"The folder {folder} has no {MODEL}. Name a model, or a folder that lowtide optimize "
            "wrote for one."
        )
    return folder / MODEL


def earlier_result(folder: Path) -> Result | None:
    try:
        return Result.model_validate_json((folder / RESULT).read_bytes())
    except (OSError, ValidationError):
        return None


def _named(folder: Path, *patterns: re.Pattern[str]) -> list[Path]:
    paths = folder.iterdir() if folder.exists() else ()
    return [path for path in paths if any(each.fullmatch(path.name) for each in patterns)]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
