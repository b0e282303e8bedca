"""Steps that Inductor compiles, against eager PyTorch. Each kernel takes a second."""

import copy
import gc

import pytest

from tests.torch.models import nn, torch
from tests.torch.test_compiler import QUICK

# isort: split
from benchmarks.probes.training import peak_bytes
from lowtide.torch import BudgetWarning, backend

pytestmark = pytest.mark.slow

ROWS, WIDTH, CLASSES = 1009, 8, 2048


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.randn(WIDTH, WIDTH))
        self.last = nn.Parameter(torch.randn(WIDTH, CLASSES) / 8)
        self.register_buffer("centre", torch.ones(WIDTH))

    def forward(self, x):
        hidden = (x @ self.first - self.centre).sin()
        self.centre.mul_(0.5)
        return (hidden @ self.last).square().mean()


def assert_trains_as_eager(step, model, twin, x, **settings):
    losses = step(x), twin(x)
    for each in model, twin:
        each.centre.data.add_(1)  # Autograd does not save it.
    with torch.autocast("cpu"):
        found = torch.autograd.grad(3 * losses[0], list(model.parameters()), **settings)
    expected = torch.autograd.grad(3 * losses[1], list(twin.parameters()))
    torch.testing.assert_close((losses[0], found, model.centre), (losses[1], expected, twin.centre))


def test_each_budget_gets_its_own_plan_and_its_predicted_peak():
    """The second backend finds Inductor's caches warm with the first one's graphs."""
    x, plans = torch.randn(ROWS, WIDTH), []
    for budget in "2MiB", "1GiB":
        twin = copy.deepcopy(model := Head())
        compiler = backend(compiler="inductor", budget=budget, **QUICK)
        step = torch.compile(model, backend=compiler)
        assert_trains_as_eager(step, model, twin, x)
        assert_trains_as_eager(step, model, twin, x, retain_graph=budget == "2MiB")
        gc.collect()
        measured = peak_bytes(lambda step=step: step(x).backward())
        [plan] = compiler.plans
        assert plan.budget_met
        assert measured == pytest.approx(plan.peak_bytes, rel=0.05)
        plans.append(plan)
    assert any(name.startswith("loop") for name in plans[0].schedule)
    assert plans[1].schedule == ()


def test_inductors_own_partition_is_judged_by_the_code_that_it_would_write():
    """It stores copies of these logits that a fused kernel would not need."""
    x, labels = torch.randn(2, 128, WIDTH), torch.randint(CLASSES, (2 * 127,))
    weight = torch.randn(WIDTH, CLASSES, requires_grad=True)

    def loss():
        logits = (x @ weight)[:, :-1].flatten(0, 1)
        return nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)

    compiler = backend(compiler="inductor", budget="1GiB", **QUICK)
    step = torch.compile(loss, backend=compiler)
    torch.testing.assert_close(*(torch.autograd.grad(it(), weight) for it in (step, loss)))
    [plan] = compiler.plans
    assert plan.schedule == ()
    assert peak_bytes(lambda: step().backward()) == pytest.approx(plan.peak_bytes, rel=0.02)


def test_a_mask_that_is_drawn_again_is_the_forward_passes():
    """Under one mask the loss is quadratic in each weight, so Euler's theorem applies."""
    x = torch.randn(256, 4)
    weights = [nn.Parameter(torch.randn(shape) / 8) for shape in [(4, 512), (512, 4)] * 2]

    def loss():
        hidden = x
        for up, down in weights[:2], weights[2:]:
            hidden = nn.functional.dropout(hidden @ up) @ down
        return hidden.square().mean()

    compiler = backend(compiler="inductor", budget="1%", disable=["chunk"], **QUICK)
    with pytest.warns(BudgetWarning):
        found = torch.compile(loss, backend=compiler)()
    found.backward()
    [plan] = compiler.plans
    assert any(plan.schedule.count(name) > 1 for name in plan.schedule if name.startswith("gt"))
    for weight in weights:
        torch.testing.assert_close((weight.grad * weight).sum(), 2 * found, rtol=1e-4, atol=0)
