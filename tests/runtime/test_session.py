import os
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest

from lowtide.runtime.ort import meters
from lowtide.runtime.ort.failures import RunFailed, TooLarge, Unsupported
from lowtide.runtime.ort.session import Footprint, Session, activation_bytes
from tests.graph.textual import write

pytestmark = pytest.mark.slow

MIB = 1 << 20
X = {"x": np.arange(3, dtype=np.float32)}
NEGATE = "g (float[3] x) => (float[3] y) { y = Neg(x) }"
FILL = "g (int64[1] n) => (float[N] y) { y = ConstantOfShape <value = float[1] {2}> (n) }"
ENDLESS = """g (float[3] x) => (float[3] y) <int64 n = {1000000000000}> {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[3] a) => (bool d, float[3] z) {
        d = Identity(c)
        z = Neg(a)
    }>
}"""


def start(path, sample=X, timeout_seconds=60):
    return Session(path, sample, threads=1, timeout_seconds=timeout_seconds)


def child_of(process):
    """The latest. The one that runs small models may be alive from earlier tests."""
    children = (c for c in process.children() if "lowtide.runtime.ort.child" in c.cmdline())
    return max(children, key=psutil.Process.create_time)


def test_footprint_sees_a_tensor_of_known_size_and_outputs_outlive_the_session(tmp_path):
    with start(write(tmp_path, FILL), {"n": np.array([16 * MIB])}) as session:
        footprint, (output,) = session.measure()
        with pytest.raises(RuntimeError, match="has not run yet"):
            session.measure()
    assert 63 * MIB < footprint.run_bytes < 80 * MIB
    assert footprint.process_bytes > footprint.run_bytes + footprint.loaded_bytes
    assert output.shape == (16 * MIB,)
    assert (output == 2).all()


def test_sampling_sees_a_peak_that_has_passed():
    def work():
        block = np.ones(64 * MIB, np.uint8)
        for _ in range(10):
            block.sum()

    meters.release_free_heap()
    before = meters.resident_bytes()
    assert meters.sampled_peak_bytes(work) - before > 60 * MIB


def test_growth_of_the_loaded_model_counts_and_shrinking_does_not():
    def footprint_of(loaded_bytes, run_bytes):
        return Footprint(loaded_bytes, run_bytes, 0, 0, 0, 0, 0, lap=None)

    reference = footprint_of(100, 50)
    assert activation_bytes(footprint_of(130, 10), reference) == 40
    assert activation_bytes(footprint_of(70, 10), reference) == 10


def test_every_kind_of_value_crosses_the_process_boundary(tmp_path):
    text = """g (string[2] s, float[1, 2] p, float[0, 2] e, bool b)
        => (string[2] t, seq(float[1, 2]) q, seq(map(int64, float)) m, float[0, 2] f, bool c) {
        t = Identity(s)
        q = SequenceConstruct(p, p)
        m = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (p)
        f = Neg(e)
        c = Not(b)
    }"""
    feeds = {
        "s": np.array(["tide\n", "潮"]),
        "p": np.array([[0.25, 0, 0.5, 0]], ">f4")[:, ::2],
        "e": np.zeros((0, 2), np.float32),
        "b": np.array(True),
    }
    with start(write(tmp_path, text), feeds) as session:
        strings, sequence, maps, empty, scalar = session.run(feeds)
    assert strings.tolist() == ["tide\n", "潮"]
    assert [item.tolist() for item in sequence] == [[[0.25, 0.5]]] * 2
    assert maps == [{7: 0.25, 9: 0.5}]
    assert empty.shape == (0, 2)
    assert scalar.tolist() is False


def test_a_run_error_is_readable_and_leaves_the_session_usable(tmp_path):
    text = "g (float[N] x, int64[1] s) => (float[M] y) { y = Reshape(x, s) }"
    with start(write(tmp_path, text), X | {"s": np.array([3])}) as session:
        with pytest.raises(
            RunFailed, match=r"^Reshape node failed: .*cannot be reshaped"
        ) as caught:
            session.run(X | {"s": np.array([2])})
        assert session.run()[0].tolist() == [0, 1, 2]
    assert type(caught.value) is RunFailed
    assert "::" not in str(caught.value)
    assert "ONNXRuntimeError" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "opset", "cause"),
    [
        (NEGATE.replace("Neg", "local.Mystery"), 21, "Mystery"),
        (NEGATE, 999, "999"),
        ("g (bfloat16[3] x) => (bfloat16[3] y) { y = Erf(x) }", 21, "Erf"),
    ],
)
def test_what_onnxruntime_lacks_is_unsupported(tmp_path, text, opset, cause):
    with pytest.raises(Unsupported, match=cause):
        start(write(tmp_path, text, opset=opset), {})


def test_bfloat16_goes_in_and_comes_out(tmp_path):
    text = """g (bfloat16[3] x) => (bfloat16[3] y, float[3] z) {
        wide = Cast <to = 1> (x) z = Neg(wide) y = Cast <to = 16> (z)
    }"""
    x = np.array([1, -2.5, 300], ml_dtypes.bfloat16)
    with start(write(tmp_path, text), {"x": x}) as session:
        y, z = session.run()
    assert (y.dtype, y.tolist(), z.tolist()) == (x.dtype, [-1, 2.5, -300], [-1, 2.5, -300])


def test_an_output_that_numpy_lacks_is_named_plainly(tmp_path):
    text = "g (float[3] x, string[1] s) => (bfloat16[3] y) { y = Cast <to = 16> (x) }"
    session = start(write(tmp_path, text), {"x": np.ones(3, np.float32), "s": np.array(["a"])})
    with session, pytest.raises(Unsupported, match="bfloat16 beside strings"):
        session.run()


def test_an_impossible_allocation_is_too_large(tmp_path):
    with start(write(tmp_path, FILL), {"n": np.array([1 << 50])}) as session:
        with pytest.raises(TooLarge):
            session.run()
        assert session.run({"n": np.array([1])})[0].tolist() == [2]


def test_a_hang_is_too_large_and_ends_the_child(tmp_path):
    with start(write(tmp_path, ENDLESS), timeout_seconds=4) as session:
        child = child_of(psutil.Process())
        with pytest.raises(TooLarge, match="did not finish"):
            session.time()
        assert not child.is_running()
        with pytest.raises(RunFailed, match="has ended"):
            session.run(X)


def test_ctrl_c_is_ignored_and_a_crash_is_reported(tmp_path):
    with start(write(tmp_path, NEGATE)) as session:
        child = child_of(psutil.Process())
        os.kill(child.pid, signal.SIGINT)
        assert session.run()[0].tolist() == [0, -1, -2]
        os.kill(child.pid, signal.SIGTERM)
        with pytest.raises(RunFailed, match="crashed"):
            session.run()


def test_a_busy_child_dies_with_its_parent(tmp_path):
    program = (
        "import sys, numpy; from lowtide.runtime.ort.session import Session;"
        "s = Session(sys.argv[1], {'x': numpy.zeros(3, 'f')}, threads=1, timeout_seconds=60);"
        "print(flush=True); s.run()"
    )
    command = [sys.executable, "-c", program, write(tmp_path, ENDLESS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        child = child_of(psutil.Process(parent.pid))
        folder = child.cmdline()[-1]
        while child.cpu_percent(0.05) == 0:
            pass
        parent.kill()
    _, alive = psutil.wait_procs([child], timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not Path(folder).exists()


def test_children_import_neither_onnx_nor_pydantic():
    program = "import sys, lowtide.runtime.ort.child; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "onnxruntime" in loaded
    assert not {"onnx", "onnx_ir", "pydantic", "numba"}.intersection(loaded)
