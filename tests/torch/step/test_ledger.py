"""One budget for a step of several graphs, against what the allocator saw."""

import copy
import inspect
import logging
import warnings

import pytest

from tests.torch.models import nn, torch

# isort: split
import lowtide.torch
from benchmarks.probes.training import peak_bytes
from lowtide.torch import BudgetWarning, backend

pytestmark = pytest.mark.slow

QUICK = {"iterations": 2000, "disable": "chunk", "cores": 1, "cache": False}
ROWS, WIDTH = 1024, 64
ACTIVATION = ROWS * WIDTH * 4


def layers(count, width=WIDTH):
    return nn.Sequential(*(it for _ in range(count) for it in (nn.Linear(width, width), nn.GELU())))


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = layers(3), layers(3), layers(3)

    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()
        wide = self.second(x).repeat(1, 2)
        if wide.isfinite().all():  # The costliest.
            return self.third(wide[:, :WIDTH] + wide[:, WIDTH:]).square().mean()
        return None


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers(3)

    def forward(self, x):
        return self.layers(x)


class Looping(nn.Module):
    """The loop runs uncompiled, and one graph serves all its blocks but the first."""

    def __init__(self, between=lambda x: x):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.between = torch.compiler.disable(between)

    def forward(self, x):
        for block in self.blocks:
            x = self.between(block(x))
        return x.square().mean()


def peaks(model, loss, steps=2):
    """Of each step. The last one's gradients are left in the model."""

    def step():
        model.zero_grad()
        return peak_bytes(lambda: loss().backward())

    return [step() for _ in range(steps)]


def assert_fits(model, plans, measured, budget, reference):
    assert max(measured) <= budget
    assert plans
    assert all(plan.budget_met for plan in plans)
    assert measured[-1] <= max(plan.peak_bytes for plan in plans) * 1.01
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


def line_of(code, words):
    lines, first = inspect.getsourcelines(code)
    return next(f"{__file__}:{number}" for number, text in enumerate(lines, first) if words in text)


def eager(model, x, budget):
    reference = copy.deepcopy(model)
    assert peaks(reference, lambda: reference(x).mean(), steps=1)[0] > 1.3 * budget
    return reference


def test_the_step_fits_from_the_first_and_the_log_names_the_costliest_break(caplog):
    model, x, budget = Broken(), torch.randn(ROWS, WIDTH), 13 * ACTIVATION
    reference = eager(model, x, budget)
    compiled = lowtide.torch.compile(model, budget=budget, **QUICK)
    with caplog.at_level(logging.INFO, "lowtide.torch"):
        measured = peaks(model, lambda: compiled(x))
    assert_fits(model, compiled.plans, measured, budget, reference)
    assert len(compiled.plans) == 3
    assert f"{line_of(Broken, 'costliest')} (A branch on a tensor's value): 1.00 MiB" in caplog.text


@pytest.mark.parametrize(
    ("between", "activations"),
    [(lambda x: x, 14), (lambda x: x.sin().cos(), 22)],
    ids=["nothing", "operators"],
)
def test_a_graph_counts_each_time_that_it_runs_and_so_does_uncompiled_code(between, activations):
    model, x, budget = Looping(between), torch.randn(ROWS, WIDTH), activations * ACTIVATION
    reference = eager(model, x, budget)
    compiler = backend(budget=budget, **QUICK)
    compiled = torch.compile(model, backend=compiler)
    measured = peaks(model, lambda: compiled(x))
    assert_fits(model, compiler.plans, measured, budget, reference)
    assert len(compiler.plans) == 2


def test_a_break_that_leaves_a_loop_uncompiled_is_named(caplog):
    def interrupted(x):
        for _ in range(2):
            x = block(x)
            torch._dynamo.graph_break()  # The break.
        return x.sum()

    block = layers(1)
    with caplog.at_level(logging.INFO, "lowtide.torch"):
        lowtide.torch.compile(interrupted, budget="1GiB")(torch.randn(8, WIDTH)).backward()
    assert (
        f"at {line_of(interrupted, 'The break')} (Call to `torch._dynamo.graph_break" in caplog.text
    )


def test_two_calls_before_one_backward_pass_are_one_step():
    model, x, budget = layers(6), torch.randn(ROWS, WIDTH), 13 * ACTIVATION
    compiled = lowtide.torch.compile(lambda x: model(x).square().mean(), budget=budget, **QUICK)
    with pytest.warns(BudgetWarning, match="runs 2 graphs.*is not met.*plans them again"):
        [first] = peaks(model, lambda: compiled(x) + compiled(x), steps=1)
    assert first > budget
    assert compiled.plans[0].budget_met is False
    [second] = peaks(model, lambda: compiled(x) + compiled(x), steps=1)
    assert second <= budget
    assert compiled.plans[0].budget_met


def test_other_shapes_and_discarded_results_are_not_more_graphs_of_the_step():
    model, budget = layers(4), 7 * ACTIVATION
    compiled = lowtide.torch.compile(
        lambda x: model(x).square().mean(), budget=budget, dynamic=False, **QUICK
    )
    with warnings.catch_warnings(action="error", category=BudgetWarning):
        for rows in (ROWS, ROWS - 1, ROWS):
            compiled(torch.randn(rows, WIDTH))
            loss = compiled(torch.randn(rows, WIDTH))
            loss.backward()
    assert [plan.budget_met for plan in compiled.plans] == [True, True]
    assert all(plan.peak_bytes > budget / 2 for plan in compiled.plans)


def test_a_dynamic_size_that_outgrows_the_plan_gets_a_new_one():
    model, budget = layers(4), 7 * ACTIVATION
    compiled = lowtide.torch.compile(
        lambda x: model(x).square().mean(), budget=budget, dynamic=True, **QUICK
    )
    small, large = torch.randn(ROWS // 2, WIDTH), torch.randn(ROWS, WIDTH)
    compiled(small).backward()
    assert peaks(model, lambda: compiled(large), steps=1)[0] <= budget
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(large[:-9].clone()).backward()


def test_a_step_out_of_reach_names_the_break_and_is_planned_again_only_once():
    def step(x):
        x = first(x)
        torch._dynamo.graph_break()
        second(x).square().mean().backward()

    first, second, x = layers(1), layers(1), torch.randn(ROWS, WIDTH)
    compiled = lowtide.torch.compile(step, budget=ACTIVATION, **QUICK)
    for _ in range(2):
        with pytest.warns(BudgetWarning, match=r"is not met.*test_ledger.py:\d+ .*graph_break"):
            compiled(x)
    with torch.compiler.set_stance("fail_on_recompile"), warnings.catch_warnings(action="error"):
        compiled(x)
    assert [plan.budget_met for plan in compiled.plans] == [False, False]


def test_a_step_that_dynamo_leaves_alone_warns():
    compiled = lowtide.torch.compile(torch.compiler.disable(layers(1).forward), budget="50%")
    with pytest.warns(BudgetWarning, match="no part of the step"):
        compiled(torch.randn(8, WIDTH)).sum().backward()


@pytest.mark.usefixtures("process_group")
def test_the_buckets_of_distributed_data_parallel_share_the_budget():
    model, x, budget = layers(9), torch.randn(ROWS, WIDTH), 12 * ACTIVATION
    reference = eager(model, x, budget)
    compiler = backend(budget=budget, **QUICK)
    replica = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    # Three layers a bucket. The first bucket's own limit would refuse so small a one.
    replica.bucket_bytes_cap = 3 * WIDTH * WIDTH * 4
    compiled = torch.compile(replica, backend=compiler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.distributed, "_DEFAULT_FIRST_BUCKET_BYTES", replica.bucket_bytes_cap)
        measured = peaks(model, lambda: compiled(x).mean())
    assert_fits(model, compiler.plans, measured, budget, reference)
    assert len(compiler.plans) == 3
