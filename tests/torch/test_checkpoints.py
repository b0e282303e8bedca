"""A model's own checkpoints as a plan, against what eager PyTorch runs and allocates for them."""

import copy
from collections import Counter
from functools import partial

import pytest

from tests.torch.models import functional, nn, torch
from tests.torch.test_compiler import QUICK, assert_trains_as_eager, reruns

# isort: split
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from benchmarks.probes.training import peak_bytes
from lowtide.torch import backend

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lowtide.torch.BudgetWarning")]

ROWS = 2048
plain = partial(checkpoint, use_reentrant=False)
products_saved = partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])


class Block(nn.Module):
    """Its gradient needs its own output."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x):
        return self.down(functional.dropout(self.up(x).sin(), 0.2)).tanh()


class Blocks(nn.Module):
    def __init__(self, through):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.through = through

    def forward(self, x):
        return self.through(self.blocks, x * self.blocks[0].down.bias).square().mean()


def each(call, blocks, x):
    for block in blocks:
        x = x + call(block, x)
    return x


def nested(blocks, x):
    for pair in (blocks[:2], blocks[2:]):
        x = plain(lambda y, pair=pair: plain(pair[1], plain(pair[0], y)), x)
    return x


def read_outside(blocks, x):
    """The first region's output is saved by each of the products after it."""
    gate = plain(blocks[0], x)
    for block in blocks[1:]:
        x = plain(block, x) * gate
    return x


WAYS = {
    "reentrant": partial(each, partial(checkpoint, use_reentrant=True)),
    "selective": partial(each, partial(plain, context_fn=products_saved)),
    "nested": nested,
    "read outside": read_outside,
}


def measured(run, model, x):
    """The peak of a step, and how many matrix products of the forward pass it runs."""
    run(x).backward()
    with torch.profiler.profile() as profile:
        run(x).backward()
    model.zero_grad()
    products = Counter(event.name for event in profile.events())["aten::addmm"]
    peak = peak_bytes(lambda: run(x).backward())
    model.zero_grad()
    return peak, products


@pytest.mark.parametrize("way", WAYS)
def test_without_a_search_the_plan_is_what_eager_does(way):
    model, x = Blocks(WAYS[way]), torch.randn(ROWS, 32)
    compiler = backend(disable=["chunk", "order", "recompute"], max_overhead="0%")
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend=compiler, fullgraph=True)
    for run in (model, compiled):
        torch.manual_seed(1)
        run(x).backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (twin, model)))

    [plan] = compiler.plans
    peak, products = measured(compiled, twin, x)
    eager_peak, eager_products = measured(model, model, x)
    assert (plan.overhead, plan.peak_bytes) == (0, plan.checkpointed_bytes)
    assert peak == pytest.approx(plan.peak_bytes, rel=0.05)
    # At a dropout, the CPU's kernel holds the mask in two types.
    assert peak <= eager_peak + ROWS * 64
    assert products <= eager_products


def test_the_overhead_is_on_top_of_the_checkpoints_and_lowers_their_peak():
    model, x, compiler = Blocks(partial(each, plain)), torch.randn(ROWS, 32), backend(**QUICK)
    compiled = torch.compile(model, backend=compiler)
    assert measured(compiled, model, x)[0] < measured(model, model, x)[0]
    [plan] = compiler.plans
    assert plan.peak_bytes < plan.checkpointed_bytes < plan.baseline_bytes
    assert plan.overhead <= 0.1


def test_a_graph_of_one_block_keeps_its_checkpoint_for_the_blocks_after_it():
    def held_bytes(run):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            run(x)
        return sum({tensor.data_ptr(): tensor.nbytes for tensor in saved}.values())

    def step(y):
        return plain(lambda z: block(z).sin(), y)

    block, x = Block(), torch.randn(ROWS, 32, requires_grad=True)
    compiled = torch.compile(step, backend=backend(disable=["chunk"], **QUICK))
    assert held_bytes(compiled) < 1.2 * x.nbytes < held_bytes(block)


def test_a_budget_that_needs_no_checkpoints_drops_them():
    compiler = backend(budget="100%", **QUICK)
    assert_trains_as_eager(Blocks(partial(each, plain)), compiler, rows=[ROWS])
    [plan] = compiler.plans
    assert not reruns(plan)
    assert plan.overhead < -0.1
    assert "less time" in str(plan)


def test_a_large_input_is_reread_in_place_and_guarded_as_in_eager():
    def step(x):
        return sum(plain(lambda y: (y + shift).sin().sin().sum(), x) for _ in range(3))

    shift, x = torch.randn(32, requires_grad=True), torch.randn(ROWS, 32)
    compiler = backend(disable=["chunk", "order", "recompute"], max_overhead="0%")
    for run in (step, torch.compile(step, backend=compiler)):
        loss = run(x)
        x.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert "add" in reruns(compiler.plans[0])
