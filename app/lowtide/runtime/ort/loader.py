"""Opens models in onnxruntime, with their random operators seeded alike."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from lowtide.graph.onnx.files import OnnxModel, load_model, save_model
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.graph.onnx.writer import SharedWeights
from lowtide.runtime.ort.seeding import seeded
from lowtide.runtime.ort.session import Session

RUN_TIMEOUT_SECONDS = 300.0


class Loader:
    """Writes models into `scratch`. Those with external data share one file of weights.

    Unless it `may_draw` random numbers, a file is not read to look for operators that do.
    """

    def __init__(
        self, scratch: Path, *, seed: int = 0, threads: int = 1, may_draw: bool = True
    ) -> None:
        self.may_draw = may_draw
        self._scratch, self.seed, self.threads = scratch, seed, threads

    @contextmanager
    def open(self, model: OnnxModel | Path, sample: Feeds | None = None) -> Iterator[Session]:
        """A file is opened as it is, unless its random operators need seeds."""
        with (
            self._file(model) as path,
            Session(
                path, sample or {}, threads=self.threads, timeout_seconds=RUN_TIMEOUT_SECONDS
            ) as session,
        ):
            yield session

    @contextmanager
    def _file(self, given: OnnxModel | Path) -> Iterator[Path]:
        if isinstance(given, Path) and not self.may_draw:
            yield given
            return
        read = load_model(given) if isinstance(given, Path) else given
        model = seeded(read, self.seed)
        if isinstance(given, Path) and model is read:
            yield given
        elif model.external_data:
            yield self.shared.write(model.ir)
        else:
            folder = Path(mkdtemp(dir=self._scratch))
            try:
                yield save_model(model, folder)
            finally:
                shutil.rmtree(folder)

    @cached_property
    def shared(self) -> SharedWeights:
        return SharedWeights(Path(mkdtemp(dir=self._scratch)))
