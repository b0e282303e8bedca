import shlex

import pytest
import typer
from typer.testing import CliRunner

from lowtide.cli.options import OPTIMIZE, taking
from lowtide.contract.changes import Advice, Change
from lowtide.contract.options import Options


def parsed(flags):
    """By the command's own parser."""
    app, given = typer.Typer(), {}

    @app.command()
    @taking(OPTIMIZE)
    def optimize(**options):
        given.update(options)

    assert CliRunner().invoke(app, shlex.split(flags)).exit_code == 0
    return Options(**given)


@pytest.mark.parametrize(
    "options",
    [
        {"budget": "72MiB", "max_overhead": "22%", "time_limit": 120},
        {"freeze_shapes": True, "memory": "process", "precision": "fp16"},
        {"slices": ["logits[:, -1:]", "it's[:, 0]"], "stages": 2, "accumulate": 4},
        {"enable": ["chunk", "order"], "disable": []},
    ],
)
def test_the_flags_ask_for_the_same_as_the_options(options):
    assert parsed(Change(options=options).flags) == Options(**options)


def test_advice_is_stored_with_its_flags_and_read_back():
    advice = Advice(title="Verify", reason="", options={"seed": 1})
    assert advice.model_dump()["flags"] == "--seed 1"
    assert Advice.model_validate_json(advice.model_dump_json()) == advice
