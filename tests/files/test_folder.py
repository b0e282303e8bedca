import json

import pytest

import lowtide
from lowtide.files.folder import publishing
from tests.pipeline.graphs import BUFFERS, branches, saved


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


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


@pytest.mark.parametrize(("earlier_kind", "kept"), [("onnx", False), ("buffers", True)])
def test_only_a_model_that_an_earlier_job_wrote_is_cleared_away(tmp_path, earlier_kind, kept):
    graph, output = saved(tmp_path, BUFFERS), tmp_path / "out"
    earlier = lowtide.optimize(graph, output).model_dump() | {"kind": earlier_kind}
    (output / "result.json").write_text(json.dumps(earlier))
    for name in ("model.onnx", "model.onnx.data", "notes.txt"):
        (output / name).write_text("earlier")
    lowtide.optimize(graph, output)
    assert (output / "model.onnx").exists() == (output / "model.onnx.data").exists() == kept
    assert (output / "notes.txt").exists()


def test_a_job_never_overwrites_its_input_even_through_a_link(tmp_path):
    (tmp_path / "plan.csv").write_text(BUFFERS)
    (tmp_path / "link.csv").symlink_to(tmp_path / "plan.csv")
    for name in ("plan.csv", "link.csv"):
        with pytest.raises(lowtide.BadInput, match="this job's input"):
            lowtide.optimize(tmp_path / name, tmp_path)
    assert (tmp_path / "plan.csv").read_text() == BUFFERS


def test_a_job_never_overwrites_its_models_external_data(tmp_path):
    (tmp_path / "renamed.onnx").write_bytes(b"\x0a\x08location\x12\x0fmodel.onnx.data")
    (tmp_path / "model.onnx.data").write_bytes(b"weights")
    with (
        pytest.raises(lowtide.BadInput, match="this job's input"),
        publishing(tmp_path, graph=tmp_path / "renamed.onnx", inputs=None),
    ):
        pass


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
