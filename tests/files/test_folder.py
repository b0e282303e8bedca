import hashlib
import json
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import onnx
import pytest

import lowtide
from lowtide.files.folder import OutputFolder
from tests.onnx_models import Sketch
from tests.pipeline.graphs import BUFFERS, branches, saved

OF_A_MODEL = ("result.json", "plan.json", "model.onnx", "model.onnx.data", "stage-0.onnx")
OF_BUFFERS = ("result.json", "plan.json", "plan.csv")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def visible(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def publish(folder, names, text):
    with OutputFolder(folder).publishing(names) as staging:
        for name in names:
            (staging / name).write_text(text)


def save_model(path, data=None):
    sketch = Sketch()
    hidden = sketch.MatMul(sketch.input("x", 2, 64), sketch.weight(64, 64))
    model = sketch.model(sketch.MatMul(sketch.Relu(hidden), sketch.weight(64, 64)))
    onnx.save(model, path, save_as_external_data=bool(data), location=data)
    return path


def refused(graph, folder, said, **options):
    """The job is refused before it has done more than read its graph, and changes nothing."""
    before, seen = contents(folder), []
    with pytest.raises(lowtide.BadInput, match=said):
        lowtide.optimize(graph, folder, on_progress=seen.append, **options)
    assert {each.stage for each in seen} <= {"read"}
    assert contents(folder) == before


def interrupt_writing(progress):
    if progress.stage == "write" and progress.message:
        raise KeyboardInterrupt


def test_an_interrupted_job_leaves_the_earlier_artifacts_as_they_were(tmp_path):
    output = tmp_path / "out"
    lowtide.optimize(saved(tmp_path, BUFFERS), output)
    earlier = contents(output)
    with pytest.raises(KeyboardInterrupt):
        lowtide.optimize(saved(tmp_path, branches()), output, on_progress=interrupt_writing)
    assert contents(output) == earlier


def test_a_failed_job_leaves_no_folder_behind(tmp_path):
    with pytest.raises(lowtide.BadInput):
        lowtide.optimize(saved(tmp_path, ""), tmp_path / "new" / "out")
    assert not (tmp_path / "new").exists()


def test_a_job_never_overwrites_its_input_even_through_a_link(tmp_path):
    (tmp_path / "plan.csv").write_text(BUFFERS)
    (tmp_path / "link.csv").symlink_to(tmp_path / "plan.csv")
    for name in ("plan.csv", "link.csv"):
        with pytest.raises(lowtide.BadInput, match="this job's input"):
            lowtide.optimize(tmp_path / name, tmp_path)
    assert (tmp_path / "plan.csv").read_text() == BUFFERS


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("buffers.csv", "is a file"),
        ("buffers.csv/out", "can't be written to"),
        ("x" * 300, "can't be written to"),
        ("taken", "is a folder"),
    ],
    ids=["a file", "below a file", "too long", "an artifact is a folder"],
)
def test_an_unusable_folder_is_refused_before_any_work(tmp_path, output, said):
    (tmp_path / "taken" / "plan.json").mkdir(parents=True)
    seen = []
    with pytest.raises(lowtide.BadInput, match=said):
        lowtide.optimize(saved(tmp_path, BUFFERS), tmp_path / output, on_progress=seen.append)
    assert seen == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model.onnx", {}),
        ("model.onnx.data", {}),
        ("report.html", {}),
        ("stage-1.onnx", {"stages": 2}),
        ("stage-0.onnx.data", {"stages": 2}),
        ("dump-03-order.json", {"dump": True}),
        ("result.json", {"dry_run": True}),
        (".lowtide.json", {}),
    ],
)
def test_a_users_file_in_the_way_is_refused_by_name(tmp_path, name, options):
    (tmp_path / name).write_text("the user's")
    refused(save_model(tmp_path / "m.onnx", "m.bin"), tmp_path, str(tmp_path / name), **options)


def test_only_unchanged_files_of_an_earlier_job_are_cleared_away(tmp_path):
    publish(output := tmp_path / "out", (*OF_A_MODEL, "outputs.npz"), "earlier")
    own = dict.fromkeys(("stage-0.onnx", "stage-1.onnx", "dump-01-mine.csv", "notes"), "the user's")
    for name, text in own.items():
        (output / name).write_text(text)
    (output / "stage-2.onnx").mkdir()
    for _ in range(2):
        lowtide.optimize(saved(tmp_path, BUFFERS), output)
    (output / "stage-2.onnx").rmdir()
    left = {
        name: text for name, text in visible(output).items() if text == "earlier" or name in own
    }
    assert left == own | {"outputs.npz": "earlier"}


def test_an_edit_is_noticed_even_if_it_keeps_the_size_and_the_time(tmp_path):
    publish(output := tmp_path / "out", OF_BUFFERS, "earlier")
    status = (output / "plan.csv").stat()
    (output / "plan.csv").write_text("EARLIER")
    os.utime(output / "plan.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    refused(saved(tmp_path, BUFFERS), output, r"plan\.csv, which has changed")


@pytest.mark.parametrize("target", ["moved", "absent"])
def test_a_link_is_never_lowtides(tmp_path, target):
    publish(output := tmp_path / "out", OF_BUFFERS, "earlier")
    (output / "plan.csv").rename(tmp_path / "moved")
    (output / "plan.csv").symlink_to(tmp_path / target)
    refused(saved(tmp_path, BUFFERS), output, r"plan\.csv, which is a link")


def test_weights_stay_with_a_model_that_the_user_renamed(tmp_path):
    (output := tmp_path / "out").mkdir()
    with OutputFolder(output).publishing([]) as staging:
        save_model(staging / "model.onnx", "model.onnx.data")
    (output / "model.onnx").rename(best := output / "best.onnx")
    refused(best, output, "weights of this job's input")
    refused(save_model(tmp_path / "m.onnx", "m.bin"), output, r"weights of .*best\.onnx")
    lowtide.optimize(saved(tmp_path, BUFFERS), output)
    onnx.checker.check_model(onnx.load(best))


def test_an_earlier_artifact_that_is_the_input_stays(tmp_path):
    publish(tmp_path, ("result.json", "dump-02-pack.csv"), BUFFERS)
    lowtide.optimize(tmp_path / "dump-02-pack.csv", tmp_path)
    assert (tmp_path / "dump-02-pack.csv").read_text() == BUFFERS


def test_a_manifest_reaches_no_file_outside_its_folder(tmp_path):
    publish(output := tmp_path / "out", OF_BUFFERS, "earlier")
    (outside := tmp_path / "model.onnx").write_text("the user's")
    manifest = json.loads((output / ".lowtide.json").read_text())
    digest = hashlib.sha256(outside.read_bytes()).hexdigest()
    manifest["sha256"] |= {"../model.onnx": [digest], str(outside): [digest]}
    (output / ".lowtide.json").write_text(json.dumps(manifest))
    publish(output, OF_BUFFERS, "later")
    assert outside.read_text() == "the user's"


def test_a_file_that_appears_during_the_job_is_kept(tmp_path):
    publish(output := tmp_path / "out", ("result.json",), "earlier")
    with pytest.raises(lowtide.BadInput, match=r"plan\.csv"):
        lowtide.optimize(
            saved(tmp_path, BUFFERS),
            output,
            on_progress=lambda _: (output / "plan.csv").write_text("the user's"),
        )
    assert visible(output) == {"result.json": "earlier", "plan.csv": "the user's"}


def test_a_dry_run_spares_a_result_that_came_while_it_ran(tmp_path):
    graph, output = saved(tmp_path, BUFFERS), tmp_path / "out"
    real = []
    lowtide.optimize(
        graph,
        output,
        dry_run=True,
        on_progress=lambda _: real.append(lowtide.optimize(graph, output)),
    )
    assert lowtide.Result.model_validate_json((output / "result.json").read_text()) == real[-1]


def test_jobs_at_once_leave_one_whole_result(tmp_path):
    jobs = {str(at): (OF_A_MODEL, OF_BUFFERS)[at % 2] for at in range(4)}
    with ThreadPoolExecutor(len(jobs)) as pool:
        for trial in range(30):
            output = tmp_path / str(trial // 3)
            list(pool.map(publish, [output] * len(jobs), jobs.values(), jobs))
            winner = (output / "result.json").read_text()
            assert visible(output) == dict.fromkeys(jobs[winner], winner)
            assert [path.name for path in output.glob(".*")] == [".lowtide.json"]


def before_rename(monkeypatch, number, fault):
    rename, numbers = Path.replace, count()
    monkeypatch.setattr(
        Path, "replace", lambda *paths: fault() if next(numbers) == number else rename(*paths)
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("number", range(len(OF_A_MODEL) + len(OF_BUFFERS) + 2))
def test_a_job_that_is_killed_while_it_publishes_blocks_no_other(tmp_path, monkeypatch, number):
    publish(tmp_path, OF_A_MODEL, "first")
    if not (child := os.fork()):
        try:
            before_rename(monkeypatch, number, lambda: signal.raise_signal(signal.SIGKILL))
            publish(tmp_path, OF_BUFFERS, "killed")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    wholes = dict.fromkeys(OF_A_MODEL, "first"), dict.fromkeys(OF_BUFFERS, "killed")
    assert visible(tmp_path) in wholes or not (tmp_path / "result.json").exists()

    publish(tmp_path, OF_BUFFERS[:2], "next")
    assert visible(tmp_path) == dict.fromkeys(OF_BUFFERS[:2], "next")
    assert [path.name for path in tmp_path.glob(".*")] == [".lowtide.json"]


@pytest.mark.parametrize("number", range(len(OF_A_MODEL) + len(OF_BUFFERS) + 1))
def test_ctrl_c_while_publishing_brings_the_earlier_result_back(tmp_path, monkeypatch, number):
    def interrupt():
        raise KeyboardInterrupt

    publish(tmp_path, OF_A_MODEL, "first")
    before_rename(monkeypatch, number, interrupt)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, OF_BUFFERS, "interrupted")
    assert visible(tmp_path) == dict.fromkeys(OF_A_MODEL, "first")


def test_the_hidden_folders_of_a_live_job_and_of_the_user_are_not_cleared(tmp_path):
    (tmp_path / ".lowtide-staging-notes").mkdir()
    with OutputFolder(tmp_path).publishing(["result.json"]) as staging:
        (staging / "result.json").write_text("slow")
        publish(tmp_path, OF_BUFFERS, "quick")
    assert visible(tmp_path) == {"result.json": "slow"}
    assert (tmp_path / ".lowtide-staging-notes").is_dir()


@contextmanager
def room_for(size_bytes):
    """Writes beyond this size of a file fail, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_names_the_folder_and_keeps_the_earlier_result(tmp_path):
    lowtide.optimize(graph := saved(tmp_path, BUFFERS), output := tmp_path / "out")
    before = contents(output)
    with (
        pytest.raises(lowtide.BadInput, match=f"fit in the output folder {output}"),
        room_for(4096),
    ):
        lowtide.optimize(graph, output)
    assert contents(output) == before
