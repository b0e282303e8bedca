import json
import os
import subprocess
import sys

import pytest

import lowtide
from lowtide import pipeline
from lowtide.cli import main
from lowtide.contract.options import Options
from tests.pipeline.graphs import BUFFERS, branches, saved


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The command, run in `tmp_path`: its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("LOWTIDE_DEBUG", raising=False)
    saved(tmp_path, BUFFERS)
    saved(tmp_path, branches())

    def command(line):
        monkeypatch.setattr(sys, "argv", ["lowtide", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.mark.slow
def test_the_summary_goes_to_stdout_and_plain_progress_to_stderr(run):
    status, out, err = run("optimize graph.json -o out")
    assert status == 0
    assert out.startswith("Peak (planned): 257 KiB -> 68.0 KiB, 3.8x less")
    assert "out/report.html" in out
    assert "order" in err
    assert not {"\x1b", "\r"} & set(out + err)


def test_the_summary_says_what_lowered_the_peak(run):
    _, out, _ = run("optimize graph.json -o out --disable recompute")
    assert "What changed:\n  order: " in out
    assert "It takes 189 KiB off the planned peak." in out
    assert "0.00%" not in out


@pytest.mark.parametrize("name", ["graph.json", "buffers.csv"])
def test_only_a_pass_that_could_have_run_is_excused(run, name):
    _, out, _ = run(f"optimize {name} -o out --disable pool --dry-run")
    assert "Left out pool: " in out
    assert "ONNX" not in out


def test_json_is_the_result_and_nothing_else(run, tmp_path):
    status, out, err = run("optimize buffers.csv -o out --json")
    assert (status, err) == (0, "")
    assert json.loads(out) == json.loads((tmp_path / "out/result.json").read_text())


def test_a_missed_budget_is_status_3_with_the_artifacts_written(run, tmp_path):
    status, out, _ = run("optimize buffers.csv -o out --budget 10")
    assert status == 3
    assert "is not met" in out
    assert (tmp_path / "out/plan.csv").exists()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("optimize absent.onnx -o out", "absent.onnx"),
        ("optimize . -o out", "is a folder"),
        ("optimize graph.json -o graph.json/out", "can't be written to"),
        ("optimize graph.json -o out --budgit 1", "--budget"),
        ("optimize graph.json -o out --budget lots", "is no budget"),
        ("optimize graph.json -o out --time-limit soon", "time_limit"),
        ("optimize graph.json -o out --dim 8", "--dim batch=8"),
        ("optimize graph.json -o out --dim n=1 --dim n=2", "both 1 and 2"),
        ("inspect absent.onnx", "absent.onnx"),
    ],
)
def test_bad_input_is_status_2_and_a_message(run, line, said):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert said in err
    assert "Traceback" not in err


@pytest.mark.parametrize("name", ["absent.onnx", "\udcff.onnx"], ids=["text", "not UTF-8"])
def test_with_json_an_error_is_a_problem_document(run, name):
    status, out, _ = run(f"inspect {name} --json")
    assert (status, json.loads(out)["type"]) == (2, "urn:lowtide:bad-input")


def test_a_fault_of_our_own_is_status_1(run, monkeypatch):
    monkeypatch.setattr(pipeline, "inspect", lambda *_, **__: 1 / 0)
    status, _, err = run("inspect graph.json")
    assert status == 1
    assert "ZeroDivisionError" in err


def test_every_option_has_a_flag(run, monkeypatch, tmp_path):
    (tmp_path / "s.json").write_text('{"strategy": {"applied": [], "disabled": []}}')
    received = []

    def record(graph, output, options, **_):
        received.append(options)
        raise lowtide.BadInput("Far enough.")

    monkeypatch.setattr(pipeline, "optimize", record)
    run(
        "optimize graph.json -o out --budget 50% --max-overhead 5% --time-limit 1.5 --target arena "
        "--dim a=1 --dim b=c=2 --shape x=1x3 --freeze-shapes --enable chunk --disable order,pack "
        "--alignment 8 --threads 2 --cores 3 --seed 4 --iterations 5 --portable "
        "--lifetime-threshold 1KiB --local-peak-threshold 2KiB "
        "--constant on=True --constant k=[[1,2]] --constant mask "
        "--gradient loss --gradient-weight w --learning-rate 0.1 --slice y[:,-1] "
        "--precision fp16 --accumulate 2 --stages 2 --dry-run --dump --no-cache --strategy s.json"
    )
    run("optimize graph.json -o out --memory process")
    options, other = received
    given = options.model_dump(exclude_defaults=True).keys() | other.model_fields_set
    assert given == Options.model_fields.keys()
    assert (options.dims, options.shapes) == ({"a": 1, "b=c": 2}, {"x": (1, 3)})
    assert options.constants == {"on": True, "k": [[1, 2]], "mask": None}
    assert (options.alignment, options.threads, options.cores, options.seed) == (8, 2, 3, 4)


@pytest.mark.parametrize("line", ["inspect graph.json", "optimize graph.json -o out --budget 1"])
def test_names_stay_text(run, tmp_path, line):
    text = json.dumps(branches()).replace("narrow", "[/red]:smile:\\u001b[2J")
    (tmp_path / "graph.json").write_text(text)
    _, out, err = run(line)
    assert r"[/red]:smile:\x1b[2J" in out
    assert "\x1b" not in out + err


@pytest.mark.parametrize(
    "line",
    [
        "optimize --json",
        "inspect graph.json --json --dims",
        "jobs --json show",
        "keys list --json x",
    ],
)
def test_with_json_a_usage_error_is_a_problem_document(run, line):
    status, out, _ = run(line)
    assert (status, json.loads(out)["type"]) == (2, "urn:lowtide:bad-option")


def test_a_pipe_gets_no_escape_codes_even_if_colour_is_forced(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    _, out, err = run("inspect graph.json")
    assert not {"\x1b", "\r"} & set(out + err)


@pytest.mark.parametrize(("no_color", "styled"), [("", True), ("1", False)])
def test_a_terminal_gets_styles_unless_asked_not_to(run, monkeypatch, no_color, styled):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert ("\x1b" in run("passes")[1]) == styled


def test_passes_are_listed_in_plain_words(run):
    assert "For an ONNX model, a cost graph or a buffer list." in run("passes")[1]


@pytest.mark.slow
@pytest.mark.parametrize("line", ["passes", "passes --json", "optimize --help"])
def test_a_reader_that_has_left_causes_no_error(line):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "lowtide", *line.split()]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (0, b"")


_EVERY_HELP = """
import contextlib, sys
from typer.main import get_command
from lowtide.cli import app, main

def visit(command, words):
    sys.argv = ["lowtide", *words, "--help"]
    with contextlib.suppress(SystemExit):
        main()
    for name, inner in getattr(command, "commands", {}).items():
        visit(inner, [*words, name])

visit(get_command(app), [])
print(*sys.modules, file=sys.stderr)
"""


@pytest.mark.slow
def test_no_help_imports_anything_slow():
    ended = subprocess.run([sys.executable, "-c", _EVERY_HELP], capture_output=True, text=True)
    assert "Usage: lowtide jobs download" in ended.stdout
    imported = set(ended.stderr.split())
    assert "typer" in imported
    assert not imported & {"pydantic", "rich", "httpx", "numpy", "sqlalchemy", "fastapi"}


def test_version(run):
    assert run("--version") == (0, f"lowtide {lowtide.__version__}\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("optimize graph.json -o out", {"onnx", "onnx_ir", "onnxruntime", "fastapi"}),
        ("optimize buffers.csv -o out", {"onnx", "onnx_ir", "onnxruntime", "fastapi"}),
    ],
)
def test_a_command_imports_only_what_it_needs(run, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "lowtide", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
