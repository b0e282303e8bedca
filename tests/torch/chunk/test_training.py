"""Compiled steps with loops in them, against eager PyTorch."""

import gc

import pytest

from tests.torch.models import functional as f
from tests.torch.models import nn, torch
from tests.torch.test_compiler import QUICK

# isort: split
from benchmarks.probes.training import peak_bytes
from lowtide.torch import backend

pytestmark = pytest.mark.slow

WORDS, WIDTH = 2000, 16


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(WORDS, WIDTH)
        self.block = nn.Sequential(nn.Linear(WIDTH, 1024), nn.GELU(), nn.Linear(1024, WIDTH))

    def forward(self, words):
        hidden = self.table(words)
        hidden = hidden + self.block(hidden)
        hidden = hidden - hidden.mean((0, 1))  # So that no one loop can hold the whole step.
        logits = f.linear(hidden, self.table.weight)[:, :-1].float()
        labels = words.where(words % 7 > 0, -100)[:, 1:]
        return f.cross_entropy(logits.reshape(-1, WORDS), labels.flatten(), label_smoothing=0.1)


def loops(plan):
    return {name for name in plan.schedule if name.startswith("loop")}


def gradients(model, loss, **settings):
    return torch.autograd.grad(3 * loss, list(model.parameters()), **settings)


def compiled(model, **settings):
    compiler = backend(budget="8%", **QUICK)
    return torch.compile(model, backend=compiler, **settings), compiler.plans


def test_a_step_fits_a_twelfth_of_its_memory_as_predicted():
    model, words = LanguageModel(), torch.randint(WORDS, (3, 331))
    step, plans = compiled(model)
    loss, expected = step(words), gradients(model, model(words))
    model.block[0].bias.data.add_(1)  # Autograd does not save it, and the block runs again.
    for _ in range(2):
        torch.testing.assert_close(gradients(model, loss, retain_graph=True), expected)
    [plan] = plans
    assert plan.budget_met
    assert len(loops(plan)) == 3
    gc.collect()
    assert peak_bytes(lambda: step(words).backward()) == pytest.approx(plan.peak_bytes, rel=0.05)


def test_one_dynamic_plan_serves_odd_sizes_in_pieces_of_one_size():
    model = LanguageModel()
    step, plans = compiled(model, dynamic=True)
    for shape in (4, 250), (2, 3), (5, 37), (16, 251):
        words = torch.randint(WORDS, shape)
        torch.testing.assert_close(gradients(model, step(words)), gradients(model, model(words)))
    [plan] = plans
    assert len(loops(plan)) == 3
    assert peak_bytes(lambda: step(words).backward()) < 2 * plan.peak_bytes


def test_under_autocast_many_trips_round_no_worse_than_one():
    model, words = LanguageModel(), torch.randint(WORDS, (2, 2048))
    compiler = backend(budget="2%", **QUICK)
    exact, errors = gradients(model, model(words)), []
    for step in model, torch.compile(model, backend=compiler):
        with torch.autocast("cpu"):
            loss = step(words)
        pairs = zip(gradients(model, loss), exact, strict=True)
        errors.append(max((a - b).norm() / b.norm() for a, b in pairs))
    assert loops(compiler.plans[0])
    assert errors[1] < 1.2 * errors[0]
