"""Reruns of random operators, against eager PyTorch."""

from types import SimpleNamespace

import pytest

from tests.torch.models import Stack, functional, torch
from tests.torch.test_compiler import assert_trains_as_eager, reruns, tightest

# isort: split
from lowtide.torch import backend
from lowtide.torch.generators import generator_state, replay
from lowtide.torch.operators import is_repeatable, is_replayable

pytestmark = pytest.mark.filterwarnings("ignore::lowtide.torch.BudgetWarning")

aten = torch.ops.aten


def draws(x):
    heads = x.view(1, 8, -1, 32)
    x = functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.2).view(x.shape)
    return functional.dropout(x.t(), 0.3).t() * torch.randn(x.shape) * torch.rand_like(x)


def is_rerun(plan, word):
    return any(word in name for name in reruns(plan))


@pytest.mark.slow
def test_reruns_draw_what_the_first_run_drew_at_any_size():
    compiler = tightest()
    assert_trains_as_eager(Stack(draws, depth=2), compiler, rows=(512, 256), dynamic=True)
    [plan] = compiler.plans
    assert all(is_rerun(plan, word) for word in ("dropout", "randn"))


@pytest.mark.slow
def test_the_generator_is_the_callers_between_and_after_the_passes():
    def observed(run):
        torch.manual_seed(1)
        first, second = run(x), run(x)
        torch.manual_seed(2)
        # An odd number of normal draws leaves one cached in the generator.
        seen = [torch.randn(1, dtype=torch.float64)]
        for loss in (first, second, first):
            seen += torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
            seen.append(torch.randn(1, dtype=torch.float64))
        return seen

    model, x = Stack(lambda x: x * torch.randn(x.shape)), torch.randn(512, 32)
    compiler = tightest()
    torch.testing.assert_close(observed(torch.compile(model, backend=compiler)), observed(model))
    assert is_rerun(compiler.plans[0], "randn")


@pytest.mark.slow
def test_no_state_is_saved_without_a_rerun():
    saved = []
    compiled = torch.compile(Stack(draws, depth=1), backend=backend(budget="100%", iterations=100))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.dtype), lambda _: None):
        compiled(torch.randn(64, 32))
    assert saved
    assert generator_state(torch.device("cpu")).dtype not in saved


@pytest.mark.parametrize(
    ("target", "args", "kwargs", "expected"),
    [
        (aten.poisson.default, (), {}, True),
        (aten.poisson.default, (torch.Generator(),), {}, False),
        (aten.bernoulli.p, (0.5,), {"generator": torch.Generator()}, False),
        (aten.bernoulli.p, (0.5,), {"generator": None}, True),
    ],
)
def test_a_generator_of_the_callers_is_never_replayed(target, args, kwargs, expected):
    graph = torch.fx.Graph()
    node = graph.call_function(target, (graph.placeholder("x"), *args), kwargs)
    node.meta["val"] = torch.ones(3)
    assert (is_replayable(node), is_repeatable(node)) == (expected, False)


def test_a_replay_takes_its_own_devices_generator_and_restores_it_after_a_failure(monkeypatch):
    first, second = torch.device("cuda:0"), torch.device("cuda:1")
    states = {first: "first", second: "second"}
    module = SimpleNamespace(
        get_rng_state=states.get, set_rng_state=lambda state, device: states.update({device: state})
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    assert replay("saved", second, states.copy) == {first: "first", second: "saved"}
    with pytest.raises(ZeroDivisionError):
        replay("saved", second, divmod, 1, 0)
    assert states == {first: "first", second: "second"}
