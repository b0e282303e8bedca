"""The fusion model and the barriers, on graphs that are traced as for Inductor but not compiled."""

import pytest

from tests.torch.chunk.joints import trace
from tests.torch.models import functional as f
from tests.torch.models import torch

# isort: split
from torch._inductor.decomposition import select_decomp_table

from lowtide.torch.fusion import fuse, fusion_of
from lowtide.torch.inductor.barriers import BARRIER, STORE, with_barriers
from lowtide.torch.joint import read_joint
from lowtide.torch.operators import size_bytes

pytestmark = pytest.mark.slow

ROWS, WIDTH = 64, 16
ACTIVATION_BYTES = 4 * ROWS * WIDTH


def fused(function, *others):
    inputs = torch.randn(ROWS, WIDTH), torch.randn(WIDTH, WIDTH) / 4, *others
    traced = trace(function, *inputs, decompositions=select_decomp_table())
    joint = traced.scope.joint
    return traced, read_joint(fuse(joint.module, fusion_of(joint)), 1)


def activations(operators):
    made = (each.makes.items() for each in operators)
    return {name for it in made for name, value in it if size_bytes(value) >= ACTIVATION_BYTES}


def block(x, weight):
    gate, up = (f.layer_norm(x, [WIDTH]) @ weight).chunk(2, 1)
    x = x + torch.cat([f.silu(gate) * up, up.t().exp().t()], 1) @ weight
    return f.cross_entropy(x, torch.arange(ROWS) % WIDTH)


def test_the_kernels_compute_what_autograd_does_with_and_without_barriers():
    traced, joint = fused(block)
    assert len(joint.forward) < len(traced.scope.joint.forward)
    for module in joint.module, with_barriers(joint.module):
        torch.testing.assert_close(list(module(*traced.arguments)), traced.expected)


def test_only_the_products_of_a_normalized_activation_are_kept_for_the_backward_pass():
    _, joint = fused(lambda x, weight: f.layer_norm(f.silu(x @ weight), [WIDTH]).square().sum())
    assert activations(joint.forward) == {"mm"}


def test_a_product_reads_a_value():
    _, joint = fused(lambda x, weight: (x.sin().cos() @ weight).sum())
    assert "cos" in activations(joint.forward)


def test_a_residual_stream_does_not_keep_all_its_addends_alive():
    def stream(x, weight):
        for _ in range(6):
            x = x + (x - x.mean(1, keepdim=True)) @ weight
        return x.sum()

    _, joint = fused(stream)
    large = activations(joint.forward)
    assert max(len(large.intersection(each.reads)) for each in joint.forward) <= 2


def test_the_backward_pass_takes_nothing_afresh_from_an_input_that_autograd_did_not_save():
    _, joint = fused(lambda x, weight, bias: (x @ weight - bias).sin().sum(), torch.randn(WIDTH))
    assert not any("primals_3" in each.reads for each in joint.backward)


def test_each_large_value_is_stored_and_kernels_that_would_raise_the_peak_are_kept_apart():
    def chain(x, weight):
        for _ in range(4):
            x = torch.cat([x[1:], x[:1]])
        return x.sum() + weight.sum()

    _, joint = fused(chain)
    nodes = list(with_barriers(joint.module).graph.nodes)
    ends = [at for at, node in enumerate(nodes) if node.target in (STORE, BARRIER)]
    copies = [at for at, node in enumerate(nodes) if node.target is torch.ops.aten.cat.default]
    assert any(nodes[at].target is BARRIER for at in ends if copies[0] < at < copies[-1])
