"""Opens models in onnxruntime, with their random operators seeded alike so that they compare."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import onnx_ir as ir

from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.files import OnnxModel, clone_model, load_model
from lowtide.graph.onnx.operators import all_nodes, draws_numbers
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.graph.onnx.writer import SharedWeights
from lowtide.runtime.ort.prepack import save_with_packing
from lowtide.runtime.ort.session import Session

RUN_TIMEOUT_SECONDS = 300.0
SEED_RANGE = 1 << 24
"""Most operators take their seed as a float32, which holds these integers exactly."""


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
    def open(
        self,
        model: OnnxModel | Path,
        sample: Feeds | None = None,
        *,
        is_seeded: bool = True,
        has_pattern: bool = True,
    ) -> Iterator[Session]:
        """A file is opened as it is, unless its random operators need seeds."""
        with (
            self._file(model, is_seeded) as path,
            Session(
                path,
                sample or {},
                threads=self.threads,
                timeout_seconds=RUN_TIMEOUT_SECONDS,
                has_pattern=has_pattern,
            ) as session,
        ):
            yield session

    @contextmanager
    def _file(self, given: OnnxModel | Path, is_seeded: bool) -> Iterator[Path]:
        if isinstance(given, Path) and not (self.may_draw and is_seeded):
            yield given
            return
        read = load_model(given) if isinstance(given, Path) else given
        model = seeded(read, self.seed)
        if isinstance(given, Path) and model is read:
            yield given
        elif model.external_data and not model.is_prepacked:
            yield self.shared.write(model.ir)
        else:
            with TemporaryDirectory(dir=self._scratch) as folder:
                yield save_with_packing(model, Path(folder))

    @cached_property
    def shared(self) -> SharedWeights:
        return SharedWeights(Path(mkdtemp(dir=self._scratch)))


def seeded(model: OnnxModel, seed: int) -> OnnxModel:
    """The model if nothing in it needs a seed, else a clone in which nothing does.

    A node's seed follows from its name. So a model and a rewrite that keeps its random nodes draw
    the same numbers on their n-th runs. Successive runs of one session still differ.
    """
    if not any(True for _ in _unseeded(model.ir)):
        return model
    with suppress(NotConvertible):  # Or every call of a function would draw the same numbers.
        model = inlined(model)
    clone = clone_model(model)
    for node in _unseeded(clone.ir):
        set_own_seed(node, seed)
    return clone


def set_own_seed(node: ir.Node, seed: float) -> None:
    """Gives a random node a seed that follows from `seed` and its name."""
    own = zlib.crc32(f"{seed}/{node.name}".encode()) % SEED_RANGE
    attribute = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
    node.attributes["seed"] = attribute("seed", own)


def _unseeded(model: ir.Model) -> Iterator[ir.Node]:
    return (n for n in all_nodes(model) if draws_numbers(n) and "seed" not in n.attributes)
