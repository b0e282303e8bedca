"""For each reader, a function that gives it one damaged input, in the way that a job would."""

import asyncio
import gzip
import hashlib
import io
import json
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx

from lowtide import pipeline
from lowtide.api.multipart import read_parts
from lowtide.contract import sessions
from lowtide.contract.documents import parse_json
from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options, parse_options
from lowtide.contract.running import RunOptions
from lowtide.eager.calls import evaluate
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.sample_files import checked_sample, read_arrays
from lowtide.graph.onnx.samples import vary_sample
from lowtide.graph.onnx.sizes import halved_sizes, resolve_sizes
from lowtide.graph.source import read_source
from lowtide.pipeline.run.runner import run
from tests.fuzz import seeds
from tests.fuzz.mutations import damaged_bytes, damaged_json, damaged_message

QUICK = Options(iterations=10, cores=1, time_limit=1)


def buffer_list(folder, rng):
    path = _file(folder, damaged_bytes(rng.choice(seeds.BUFFER_LISTS), rng))
    pipeline.inspect(path, QUICK).model_dump_json()


def cost_graph(folder, rng):
    path = _file(folder, damaged_json(seeds.COST_GRAPH, rng))
    pipeline.inspect(path, QUICK).model_dump_json()


def archive(folder, rng):
    model = seeds.with_external_data()
    files = rng.choice([{"b.csv": seeds.BUFFER_LISTS[0]}, {"g": seeds.COST_GRAPH}, model])
    method = rng.choice(
        [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    )
    packed = _zipped(files, method)
    wrap = rng.choice([bytes, lambda data: gzip.compress(data, mtime=0)])
    damaged = rng.choice([wrap(damaged_bytes(packed, rng)), damaged_bytes(wrap(packed), rng)])
    read_source(_file(folder, damaged), folder / "scratch")


def model(folder, rng):
    proto = rng.choice(seeds.models())
    _file(folder, seeds.with_external_data()["top/w.bin"], "w.bin")
    path = _file(folder, damaged_message(proto, rng))
    dims = {"n": rng.choice([0, 1, 4, 4, 4, 2**40])} if proto.graph.name == "dynamic" else {}
    pipeline.inspect(path, Options(dims=dims)).model_dump_json()
    if read_source(path, folder).kind == "onnx":
        save_model(load_model(path), folder / "out")


def sample(folder, rng):
    taker = load_model(_file(folder, seeds.model(seeds.TAKER).SerializeToString(), "m.onnx"))
    files = {}
    for name, array in {
        "x": np.ones((2, 3), "f"),
        "ids": np.arange(2),
        "s": np.array(["a"]),
    }.items():
        np.save(saved := io.BytesIO(), array)
        files[f"{name}.npy"] = saved.getvalue()
    if damages_array := rng.random() < 0.7:
        files[name] = damaged_bytes(files[name := rng.choice(list(files))], rng)
    packed = _zipped(files, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    arrays = read_arrays(_file(folder, packed if damages_array else damaged_bytes(packed, rng)))
    feeds = checked_sample(arrays, taker)
    list(halved_sizes(taker, resolve_sizes(taker, Options(), feeds)))
    vary_sample(taker, feeds, seed=0)


def plan(folder, rng):
    files = arena_folder()
    _file(folder, files["model.onnx"], "model.onnx")
    _file(folder, damaged_json(files["plan.json"], rng), "plan.json")
    run(folder, {"x": np.ones((2, 3), "f"), "c": np.array(True)}, RunOptions())


def multipart(_, rng):
    header = "multipart/form-data; boundary=b"
    if rng.random() < 0.1:
        header = damaged_bytes(header.encode(), rng).decode("latin-1")
    body = io.BytesIO(damaged_bytes(seeds.FORM, rng))

    async def chunks():
        while chunk := body.read(rng.choice([1, 7, 4096])):
            yield chunk

    async def read():
        async for part in read_parts(header, chunks()):
            f"{part.name}{part.filename}".encode()
            assert all([isinstance(chunk, bytes) async for chunk in part.chunks])

    asyncio.run(read())


def options(_, rng):
    parsed = parse_options(damaged_json(seeds.OPTIONS, rng))
    assert parse_options(parsed.model_dump_json()) == parsed


def session_steps(folder, rng):
    try:
        work = sessions.EvaluateRequest.model_validate(parse_json(damaged_json(seeds.STEPS, rng)))
    except ValueError as error:
        raise BadInput("The API answers 422.") from error
    _file(folder, sessions.Log(seed=0, opset=21).model_dump_json().encode(), sessions.LOG)
    _file(folder, sessions.Call(steps=work.steps).model_dump_json().encode(), sessions.CALL)
    asked = sessions.EvaluateOptions(record=work.record, fetch=work.fetch)
    evaluate(folder, folder, asked, None).model_dump_json()
    _file(folder / sessions.NEXT, b"{}", sessions.CALL)
    evaluate(folder / sessions.NEXT, folder, asked, None)


def cache_entry(folder, rng):
    """The checksum is made anew, or no damage would get past it. The job must not fail at all."""
    body = damaged_json(_entry().partition(b"\n")[2], rng)
    stored = hashlib.sha256(body).hexdigest().encode() + b"\n" + body
    plans = SimpleNamespace(get=lambda _: stored, put=lambda *_: None)
    try:
        pipeline.optimize(_file(folder, seeds.COST_GRAPH), folder / "out", QUICK, plans=plans)
    except BadInput as error:
        raise AssertionError("A cached plan failed a good job.") from error
    json.loads((folder / "out/result.json").read_bytes())


@cache
def _entry():
    kept = []
    plans = SimpleNamespace(get=lambda _: None, put=lambda _, entry: kept.append(entry))
    with TemporaryDirectory() as name:
        pipeline.optimize(
            _file(Path(name), seeds.COST_GRAPH), Path(name, "out"), QUICK, plans=plans
        )
    return kept[0]


@cache
def arena_folder():
    with TemporaryDirectory() as name:
        onnx.save(seeds.model(seeds.BRANCHING), path := Path(name, "given.onnx"))
        pipeline.optimize(path, Path(name, "out"), QUICK.model_copy(update={"target": "arena"}))
        return {file.name: file.read_bytes() for file in Path(name, "out").iterdir()}


def _file(folder, data, name="given"):
    (folder / name).write_bytes(data)
    return folder / name


def _zipped(files, method):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        for name, content in files.items():
            file.writestr(zipfile.ZipInfo(name), content, method)
    return packed.getvalue()
