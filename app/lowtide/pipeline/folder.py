"""The user's output folder, which gets a whole job's artifacts or stays as it was."""

import mmap
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from lowtide.contract.errors import BadInput
from lowtide.contract.results import Result

RESULT = "result.json"
REPORT = "report.html"
MODEL = "model.onnx"

_MODEL_FILES = re.compile(r"(model|stage-\d+)\.onnx(\.data)?")
_OTHER_FILES = re.compile(
    r"plan\.(json|csv)|report\.html|result\.json|dump-\d+-\w+\.(onnx|json|csv)|dump\.data"
)


@contextmanager
def publishing(folder: Path, *, graph: Path, inputs: Path | None) -> Iterator[Path]:
    """A staging folder, whose files move into `folder` if the block ends without an error."""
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
        _publish(Path(staging), folder)


def _refuse_clashes(folder: Path, graph: Path, inputs: Path | None) -> None:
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


def _is_input(artifact: Path, graph: Path, inputs: Path | None) -> bool:
    given = [path for path in (graph, inputs) if path and path.is_file()]
    if any(artifact.samefile(path) for path in given):
        return True
    beside_graph = graph in given and artifact.parent.samefile(graph.parent)
    return artifact.suffix == ".data" and beside_graph and _mentions(graph, artifact.name)


def _mentions(model: Path, file_name: str) -> bool:
    """A model holds the names of its external data as plain text, so it need not be parsed."""
    if not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(file_name.encode()) >= 0


def _publish(staging: Path, folder: Path) -> None:
    """result.json goes first and comes back last: where it exists, the rest belongs to it."""
    earlier = earlier_result(folder)
    (folder / RESULT).unlink(missing_ok=True)
    if earlier is not None:
        # A model.onnx that no result accounts for is the user's own, and is never deleted.
        patterns = (_MODEL_FILES, _OTHER_FILES) if earlier.kind == "onnx" else (_OTHER_FILES,)
        for stale in _named(folder, *patterns):
            stale.unlink()
    for artifact in sorted(staging.iterdir(), key=lambda path: path.name == RESULT):
        artifact.replace(folder / artifact.name)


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
