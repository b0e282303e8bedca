"""What changes between the two passes, against eager PyTorch."""

import numpy as np
import pytest

from tests.torch.models import torch
from tests.torch.test_compiler import QUICK, reruns, tightest

# isort: split
from benchmarks.probes.training import peak_bytes
from lowtide.torch import backend
from lowtide.torch.snapshots import snapshot

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lowtide.torch.BudgetWarning")]

ROWS, WIDTH = 1024, 32  # An activation is too large to be copied in any case.


def layers(x, weight, *shifts):
    """Autograd saves `weight`, and no shift."""
    for _ in range(3):
        x = x @ weight
        for shift in shifts:
            x = x - shift
        x = x.sin().tanh().cos()
    return x


def fresh_weight():
    return (torch.randn(WIDTH, WIDTH) / 4).requires_grad_()


def assert_same_gradients(step, scenarios, disable=(), **settings):
    """A scenario runs a step, and returns gradients. One compilation serves them all."""
    compiler = tightest(disable=disable)
    compiled = torch.compile(step, backend=compiler, **settings)
    for scenario in scenarios:
        outcomes = []
        for run in (compiled, step):
            torch.manual_seed(0)
            outcomes.append(scenario(run))
        torch.testing.assert_close(*outcomes)
    assert all(map(reruns, compiler.plans))


def in_place(tensor):
    with torch.no_grad():
        tensor.add_(1)


def through_data(tensor):
    tensor.data.add_(1)


def through_numpy(tensor):
    np.add(array := tensor.detach().numpy(), 1, out=array)


def reassigned(tensor):
    tensor.data = tensor.data + 1


CHANGES = (in_place, through_data, through_numpy, reassigned)


def test_whatever_autograd_did_not_save_may_change():
    def step(rows, table, weight, *shifts):
        hidden = table[rows] * 2
        loss = layers(hidden * 3, weight, hidden, *shifts).mean()
        return loss, hidden

    def changing(change):
        def scenario(run):
            weight, bias = fresh_weight(), torch.nn.Parameter(torch.randn(WIDTH))
            table = torch.nn.Parameter(torch.randn(4 * ROWS, WIDTH))
            shared = torch.randn(WIDTH + 1, ROWS + 1)
            shifts = (bias, torch.randn(WIDTH), torch.randn(ROWS, WIDTH))
            views = (shared[1:, 1:].t(), shared[3, 5 : 5 + WIDTH], shared[1:, 0].expand(ROWS, -1))
            loss, hidden = run(torch.arange(ROWS), table, weight, *shifts, *views)
            for tensor in (table, hidden, shared, *shifts):
                change(tensor)
            return torch.autograd.grad(loss, (weight, bias, table))

        return scenario

    assert_same_gradients(step, map(changing, CHANGES))


def test_what_autograd_saved_fails_or_is_read_as_in_eager():
    def step(x, weight, statistics):
        return layers(x * statistics[0], weight, statistics[1]).mean()

    def changing(change):
        def scenario(run):
            x, weight = torch.randn(ROWS, WIDTH, requires_grad=True), fresh_weight()
            statistics = torch.randn(2, ROWS, WIDTH)
            loss = run(x, weight, statistics)
            statistics.data[1].add_(1)  # Only the other half is saved.
            change(weight)
            try:
                return torch.autograd.grad(loss, (x, weight))
            except RuntimeError as error:
                return "modified by an inplace operation" in str(error)

        return scenario

    # A loop that takes gradients in the forward pass saves nothing, and so has nothing to refuse.
    assert_same_gradients(step, map(changing, CHANGES), disable=["chunk"])


def test_offsets_into_an_inputs_storage_survive_a_snapshot():
    def step(x, weight, window):
        return layers(x, weight, window.as_strided((WIDTH,), (2,), 3)).mean()

    def scenario(run):
        weight, signal = fresh_weight(), torch.randn(4 * WIDTH)
        loss = run(torch.randn(ROWS, WIDTH), weight, signal[10:20])
        through_data(signal)
        return torch.autograd.grad(loss, weight)

    assert_same_gradients(step, [scenario])


def test_each_forward_pass_keeps_its_own_snapshots_at_any_size():
    def step(x, weight, centre):
        return layers(x, weight, centre).mean()

    def scenario(run):
        weight, centre, loss = fresh_weight(), torch.zeros(WIDTH), 0
        for rows in (64, 96):
            loss += run(torch.randn(rows, WIDTH), weight, centre)
            in_place(centre)
        first = torch.autograd.grad(loss, weight, retain_graph=True)
        in_place(centre)
        return first, torch.autograd.grad(loss, weight)

    assert_same_gradients(step, [scenario], dynamic=True)


def test_a_large_snapshot_is_planned_for_and_keeps_the_saving():
    def step(x, weight, mask):
        for _ in range(3):
            x = layers(x, weight, mask)
        return x.mean()

    inputs = torch.randn(ROWS, WIDTH), fresh_weight(), torch.randn(ROWS, WIDTH)
    compiler = backend(budget="50%", **QUICK)
    compiled = torch.compile(step, backend=compiler)
    compiled(*inputs).backward()
    measured = peak_bytes(lambda: compiled(*inputs).backward())
    [plan] = compiler.plans
    assert plan.budget_met
    assert measured <= plan.peak_bytes <= 0.5 * peak_bytes(lambda: step(*inputs).backward())


@pytest.mark.parametrize("whole_storage", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[2:],
        lambda x: x[1::2, 1:4].t(),
        lambda x: x[3].expand(4, -1),
        lambda x: x.unfold(1, 3, 1),
        lambda x: x[2, 3],
        lambda x: x[6:],
    ],
)
def test_a_snapshot_has_the_values_and_strides_of_any_view(view, whole_storage):
    base = torch.randn(6, 5)
    expected, copy = view(base.clone()), snapshot(view(base), whole_storage)
    base.zero_()
    torch.testing.assert_close(copy, expected, check_stride=True)
