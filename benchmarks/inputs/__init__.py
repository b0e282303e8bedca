"""Finds each input in the folders given, or makes it, or says how to get it."""

import gzip
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import machine
from benchmarks.inputs import deployed, moccasin, published
from benchmarks.processes import in_fresh_process
from benchmarks.suite import Folders, Missing

_CLONES = {
    "minimalloc": ("google/minimalloc", "9f5cf81"),
    "idealloc": ("cappadokes/idealloc", "a21f84d"),
    "moccasin": ("haoming-codes/moccasin", "ff7ad8b"),
}
_BUFFER_LISTS = {
    "minimalloc": tuple("ABCDEFGHIJK"),
    "idealloc": ("resnet50", "G_1", "S_1", "Y_1", "pangu_2.6B"),
}
_FOLDERS_IN_CLONES = ("challenging", "iopddl", "somas_tensors")


def onnx_model(folders: Folders, name: str) -> Path:
    """Its sample lies beside it. A model that is already there is never replaced."""
    model = folders.models / f"{name}.onnx"
    if not model.exists():
        make = _maker(folders, name)
        print(f"Making {model}", flush=True)
        folders.models.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folders.models) as drafts:
            in_fresh_process(make, draft := Path(drafts, model.name))
            for file in sorted(Path(drafts).iterdir(), key=lambda file: file == draft):
                file.replace(model.with_name(file.name))  # The model last: it marks the rest whole.
    if not (sample := model.with_suffix(".npz")).exists():
        raise Missing(f"{model} has no sample. Add {sample.name}, or remove the model to get both.")
    return model


def buffer_lists(folders: Folders, clone: str) -> list[Path]:
    """MiniMalloc's names hold a capacity, as in A.1048576.csv."""
    root = _clone(folders, clone)
    files = [
        path for path in root.rglob("*.csv") if path.parent.name in (clone, *_FOLDERS_IN_CLONES)
    ]
    by_name = {path.stem.removesuffix(".1048576"): path for path in files}
    if absent := [name for name in _BUFFER_LISTS[clone] if name not in by_name]:
        raise Missing(f"{root} lacks the list {absent[0]}. {_how_to_clone(clone)}")
    return [by_name[name] for name in _BUFFER_LISTS[clone]]


def moccasin_graph(folders: Folders, name: str) -> Path:
    """The clone's file as a cost graph, unless the folder has it converted already."""
    root = _clone(folders, "moccasin")
    if (converted := root / f"{name}.json.gz").exists():
        return converted
    if not (source := next(root.glob(f"data/{moccasin.FILES[name]}"), None)):
        raise Missing(f"{root} lacks data/{moccasin.FILES[name]}. {_how_to_clone('moccasin')}")
    graph = moccasin.cost_graph(json.loads(source.read_bytes()))
    return saved(graph, folders.scratch, f"moccasin_{name}")


def traced_graph(folders: Folders, name: str) -> Path:
    """Suites that ask for the same graph share it."""
    machine.require("torch", "transformers")
    if (traced := folders.scratch / f"{name}.json.gz").exists():
        return traced
    return saved(in_fresh_process(_trace, name), folders.scratch, name)


def saved(graph: object, folder: Path, name: str) -> Path:
    (path := folder / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(graph).encode()))
    return path


def _clone(folders: Folders, name: str) -> Path:
    found = folders.graphs.rglob(f"{name}/") if folders.graphs else ()
    if root := min(found, key=lambda path: len(path.parts), default=None):
        return root
    raise Missing(f"There is no clone of {name}. {_how_to_clone(name)}")


def _how_to_clone(name: str) -> str:
    repository, commit = _CLONES[name]
    return (
        f"Run `git clone https://github.com/{repository} FOLDER/{name}`, check out {commit}, "
        "and pass GRAPHS=FOLDER to make, or --graphs FOLDER."
    )


def _maker(folders: Folders, name: str) -> Callable[[Path], None]:
    if name in deployed.DERIVED:
        source, _ = deployed.DERIVED[name]
        return partial(deployed.derive, onnx_model(folders, source))
    if name in published.MODELS:
        return published.fetch
    return {"ocr": deployed.text_detector, "chat": _chat, "chat_int4": _chat}.get(name, _export)


def _chat(model: Path) -> None:
    machine.require("torch", "transformers")
    from benchmarks.inputs.decoders import BUILDERS

    BUILDERS[model.stem](model)


def _export(model: Path) -> None:
    machine.require("torch", "transformers", "onnxscript")
    from benchmarks.inputs.exported import export

    export(model)


def _trace(name: str) -> object:
    from benchmarks.inputs.traced import cost_graph

    return cost_graph(name)
