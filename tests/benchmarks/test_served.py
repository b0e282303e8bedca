import math
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnx
import onnx.parser
import psutil
import pytest

from benchmarks.__main__ import PAGE
from benchmarks.inputs import streams
from benchmarks.probes import serving
from benchmarks.probes.records import Deployment, Service
from benchmarks.suite import MIB, MISSES, Folders
from benchmarks.suites import served
from benchmarks.suites.served import SERVED, SUBJECTS, Contender, Contest, Subject
from tests.onnx_models import Sketch


def decoder(path, logits):
    """Its cache is the tokens so far, and it fails unless the mask is as long."""
    text = f"""
        <ir_version: 9, opset_import: ["": 18]>
        tiny (int64[1, n] input_ids, int64[1, total] attention_mask, float[1, 1, past] cache)
            => (float[1, ?] logits, float[1, 1, total] grown)
            <int64[1] one = {{1}}, int64[1] last = {{-1}}, int64[1] end = {{9999}}> {{
            all = Cast<to = 1>(input_ids)
            new = Unsqueeze(all, one)
            joined = Concat<axis = 2>(cache, new)
            shape = Shape(attention_mask)
            wider = Concat<axis = 0>(one, shape)
            grown = Reshape(joined, wider)
            logits = {logits}
        }}"""
    text = text.replace("cache", '"past_key_values.0.key"').replace("grown", '"present.0.key"')
    onnx.save(onnx.parser.parse_model(text), path)
    return Deployment(path)


@pytest.mark.parametrize(
    ("logits", "error"),
    [("Slice(all, last, end, one)", 0), ("Identity(all)", math.inf)],
    ids=["sliced", "whole"],
)
def test_a_decoder_gets_its_cache_back_and_must_return_the_slice(tmp_path, logits, error):
    sample = {"past_key_values.0.key": np.ones((1, 1, 5), np.float32)}
    stream = [*streams.conversations(np.random.default_rng(0), sample)]
    for number, feeds in enumerate(stream):
        del feeds["position_ids"]
        np.savez(tmp_path / f"{number:02}.npz", **feeds)
    bodies = ("Identity(all)", "Neg(all)", logits)
    models = [decoder(tmp_path / f"{at}.onnx", body) for at, body in enumerate(bodies)]
    found = serving.services(models, sorted(tmp_path.glob("*.npz")), SUBJECTS["chat"].slices)
    assert [service.error for service in found] == [0, 2, error]


@pytest.mark.skipif(not psutil.LINUX, reason="Private memory is measured only on Linux.")
@pytest.mark.slow
def test_a_job_that_changes_nothing_loses_to_a_batch_loop(tmp_path, monkeypatch):
    def copying(model, flags, folder):
        shutil.copyfile(model, folder / "model.onnx")
        return Mock(folder=folder, seconds=1)

    monkeypatch.setattr(served, "run_job", copying)
    s = Sketch()
    wide = s.Tanh(s.MatMul(s.input("x", "batch", 256, 8), s.weight(8, 2048)))
    onnx.save(s.model(s.MatMul(wide, s.weight(2048, 8))), tmp_path / "tiny.onnx")
    np.savez(tmp_path / "tiny.npz", x=np.random.default_rng(0).random((8, 256, 8), np.float32))
    subject = Subject("tiny", lambda _, sample: [sample], times_less=2, has_batches=True)
    [row] = served.measure(subject, Folders(tmp_path, None, tmp_path))

    assert row.free.deployment.batch_loop
    assert row.original.private_bytes > 32 * MIB > 2 * row.free.private_bytes > 4 * MIB
    assert max(row.free.service.error, row.lowtide.service.error) < 1e-5
    assert row.times_less == pytest.approx(1, abs=0.1)
    assert not row.beats_free


@pytest.mark.parametrize(
    ("private_mib", "service", "free_mib", "miss"),
    [
        (90, Service(1.1, 1.1, 0), 200, ""),
        (101, Service(1, 1, 0), 200, "its target, its ceiling"),
        (90, Service(1.2, 1, 0), 200, "its overhead"),
        (90, Service(1, 1.2, 0), 200, "its overhead"),
        (90, Service(1, 1, 1e-3), 200, "the answers"),
        (90, Service(1, 1, 0), 91, "the free alternative"),
    ],
)
def test_each_miss_is_named(tmp_path, private_mib, service, free_mib, miss):
    own = Contender(Deployment(tmp_path), private_mib * MIB, service)
    original, free = (replace(own, private_bytes=size * MIB) for size in (1000, free_mib))
    row = Contest(SUBJECTS["embed_ceiling"], original, free, own, 90 * MIB, 1)
    assert SERVED.cells(row)[MISSES] == miss


def test_the_probe_loads_nothing_of_lowtide():
    check = "import sys, benchmarks.probes.serving; sys.exit('lowtide' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=PAGE.parents[1], check=True)
