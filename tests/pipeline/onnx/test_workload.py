import math
from itertools import groupby

import numpy as np
import pytest

import lowtide
from lowtide.contract.options import Options
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.sizes import resolve_sizes
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.onnx.workload import workload_for
from lowtide.report.figures import ceiling_note
from lowtide.runtime.ort.loader import Loader
from tests.graph.dynamic_models import fused_decoder, plain_decoder, strided_network
from tests.graph.textual import parse, run, write


def workload(model, **dims):
    """Every request is first put to onnxruntime."""
    options = Options(dims=dims)
    reference = Reference(model, resolve_sizes(model, options, None), unfrozen=model)
    found = workload_for(reference, options)
    for feeds in {
        id(each): each for each in (*found.stream, *found.steps, found.small) if each
    }.values():
        run(model, feeds)
    return found


def negation(folder, shape):
    return parse(folder, f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}")


@pytest.mark.parametrize(("rows", "columns"), [((1, 32), (1, 512)), ((8, 8), (90, 100))])
def test_a_stream_stays_within_its_ranges_and_costs_five_runs(tmp_path, rows, columns):
    stream = workload(negation(tmp_path, "n, m"), n=rows, m=columns).stream
    shapes = [feeds["x"].shape for feeds in stream]
    assert shapes[0] == (rows[0], columns[0])
    assert all(rows[0] <= n <= rows[1] and columns[0] <= m <= columns[1] for n, m in shapes)
    assert {len(list(same)) for _, same in groupby(shapes)} == {2}
    assert sum(map(math.prod, shapes)) <= 5 * rows[1] * columns[1]


def test_a_stream_has_corners_and_rises_and_falls(tmp_path):
    stream = workload(negation(tmp_path, "n, m"), n="1..32", m="0..512").stream
    assert {(32, 1), (1, 512)} < {feeds["x"].shape for feeds in stream}
    assert set(np.sign(np.diff([feeds["x"].size for feeds in stream]))) == {-1, 0, 1}


def test_requests_are_rounded_to_what_the_model_takes(tmp_path):
    found = workload(strided_network(tmp_path), n="1..4", w="1..200")
    assert len({feeds["x"].shape for feeds in found.stream}) > 6
    assert found.small["x"].shape == (1, 1, 8)


@pytest.mark.parametrize(
    ("shape", "dims", "small"),
    [
        ("n, m", {"n": 8, "m": 256}, (1, 12)),
        ("n, m", {"n": "2..8", "m": "64..256"}, (2, 64)),
        ("1, 1, h, w", {"h": 100, "w": 640}, (1, 1, 100, 128)),
        ("n, 4", {"n": 1}, None),
        ("8, 4", {}, None),
    ],
)
def test_a_small_request(tmp_path, shape, dims, small):
    found = workload(negation(tmp_path, shape), **dims)
    assert (found.small and found.small["x"].shape) == small
    assert bool(found.stream) == bool(found.headroom_bytes(1 << 30)) == (".." in str(dims))


@pytest.mark.parametrize("make", [plain_decoder, fused_decoder])
@pytest.mark.parametrize(
    ("past", "totals"), [({}, [21, 22, 23]), ({"past": "0..40"}, [20, 21, 31, 40, 41])]
)
def test_a_decoder_has_a_prefill_and_then_steps(tmp_path, make, past, totals):
    found = workload(make(tmp_path), batch=2, sequence=20, **past)
    lengths = (feeds["attention_mask"].shape[1] for feeds in (*found.stream, *found.steps))
    assert bool(found.steps) == bool(found.fed_back) == (not past)
    assert [length for length, _ in groupby(lengths)] == totals
    assert next(iter(found.small.values())).shape[:2] == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("make", [plain_decoder, fused_decoder])
def test_decoding_steps_are_fed_the_cache_that_the_model_returns(tmp_path, make):
    model = make(tmp_path)
    found = workload(model, batch=2, sequence=20)
    sizes = resolve_sizes(model, Options(dims={"batch": 2, "sequence": 20}), None)
    with Loader(tmp_path).open(model, generate_sample(model, sizes, seed=0)) as session:
        assert session.measure(found)[0].run_bytes > 0
    assert len(set(found.fed_back.values())) == len(found.fed_back) > 0


@pytest.mark.slow
def test_a_job_reports_a_ceiling_and_leaves_out_what_only_a_run_refuses(tmp_path):
    text = """g (float[n, m] x) => (float[n, m] y, float z) <int64 at = {300}> {
        y = Neg(x) rows = Transpose(y) zero = ArgMax <keepdims = 0> (y) least = Min(zero, at)
        far = Max(least, at) picked = Gather(rows, far) z = ReduceSum <keepdims = 0> (picked) }"""
    path = write(tmp_path, text)
    dims = {"n": "1..2", "m": "1..512"}
    result = lowtide.optimize(path, tmp_path / "out", dims=dims, time_limit=1)
    ceiling = result.measured.ceiling
    assert ceiling.ranges == ["n=1..2", "m=1..512"]
    assert 0 < ceiling.requests < 12
    assert ceiling.headroom_bytes < result.measured.after.activation_bytes
    assert "a ceiling over n=1..2 and m=1..512" in ceiling_note(result)
