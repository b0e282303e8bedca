"""Each pass under its own autocast state, against eager PyTorch."""

import pytest

from tests.torch.models import torch
from tests.torch.test_compiler import reruns, tightest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lowtide.torch.BudgetWarning")]


class PreciseProduct(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        with torch.autocast("cpu", enabled=False):
            return gradient @ weight.t(), x.t() @ gradient


def step(x, weights):
    x = (x @ weights[0]).sin().tanh()
    with torch.autocast("cpu", enabled=False):
        x = (x.float() @ weights[1]).sin().tanh()
    x = PreciseProduct.apply(x, weights[2]).sin().tanh()
    return (x @ weights[3]).float().sin().sum()


@pytest.mark.parametrize("forward", [False, True])
def test_gradients_match_eager_whatever_state_the_backward_pass_has(forward):
    x, weights = torch.randn(256, 16), [torch.randn(16, 16, requires_grad=True) for _ in range(4)]

    def gradients(run, backward):
        with torch.autocast("cpu", enabled=forward):
            loss = run(x, weights)
        with torch.autocast("cpu", enabled=backward):
            return torch.autograd.grad(loss, weights)

    compiler = tightest(disable=["chunk"])
    compiled = torch.compile(step, backend=compiler, fullgraph=True)
    for backward in (True, False):
        torch.testing.assert_close(gradients(compiled, backward), gradients(step, backward))
    assert any(name.startswith("mm") for name in reruns(compiler.plans[0]))


def test_a_rerun_keeps_the_default_type_of_the_forward_pass():
    def scaled(x, weight):
        for divisor in (700, 800, 900):
            x = (x @ weight * (torch.arange(256)[:, None].expand(-1, 16) / divisor)).sin()
        return x.sum()

    x, weight, compiler = torch.randn(256, 16), torch.randn(16, 16, requires_grad=True), tightest()
    losses = torch.compile(scaled, backend=compiler)(x, weight), scaled(x, weight)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(*(torch.autograd.grad(loss, weight) for loss in losses))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert any(name.startswith("div") for name in reruns(compiler.plans[0]))
