import copy
import json
import logging
import subprocess
import sys

import pytest

import lowtide
from tests.torch import models
from tests.torch.models import Stack, torch

# isort: split
from lowtide.torch import cost_graph

pytestmark = pytest.mark.slow


def test_the_export_is_a_cost_graph_and_leaves_the_model_alone(tmp_path):
    model = models.Normed()
    before = copy.deepcopy(model.state_dict())
    file = tmp_path / "step.json"
    file.write_text(json.dumps(cost_graph(model, torch.randn(256, 32))))
    found = lowtide.inspect(file)
    assert (found.kind, found.warnings) == ("cost_graph", [])
    torch.testing.assert_close(model.state_dict(), before)


def test_exports_repeat_past_the_compilers_limit_on_recompiling():
    model, x = Stack(depth=1), torch.randn(4, 32)
    first, *others = (cost_graph(model, x) for _ in range(10))
    assert all(other == first for other in others)


def test_a_log_call_is_no_graph_break():
    logger = logging.getLogger(__name__)

    def logged(x):
        logger.warning("As Hugging Face's models do.")
        return x.sin()

    x = torch.randn(4, 32)
    assert cost_graph(Stack(logged), x) == cost_graph(Stack(torch.sin), x)


def test_only_what_is_foreign_or_returned_runs_once():
    model = Stack(lambda x: models.noise(models.attention(x)) * models.jitter(x.detach()))
    graph = cost_graph(model, torch.randn(8, 32))
    once = {node["op"].split(".")[0] for node in graph["nodes"] if not node["recompute"]}
    assert once == {"jitter", "div", "snapshot", "barrier"}


def test_an_elementwise_operator_costs_its_memory_traffic():
    graph = cost_graph(Stack(depth=1), torch.randn(4096, 32))
    cost = {node["name"]: node["cost"] for node in graph["nodes"]}
    assert cost["addmm"] / 4 < cost["sin"] < cost["addmm"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Stack().requires_grad_(False), "trainable parameters"),
        (models.Broken, "one graph"),
        (lambda: Stack(width=5), "Check the inputs"),
    ],
)
def test_a_model_without_one_training_graph_is_bad_input(model, message):
    with pytest.raises(lowtide.BadInput, match=message):
        cost_graph(model(), torch.randn(4, 32))


def test_without_torch_the_import_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; import lowtide.torch"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'lowtide[torch]'" in ended.stderr
