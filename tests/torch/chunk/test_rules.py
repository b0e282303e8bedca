"""Each axis rule, forward and backward: any loop that it allows must give autograd's answers."""

from functools import cache

import pytest

from tests.torch.chunk.joints import trace
from tests.torch.models import functional as f
from tests.torch.models import torch

# isort: split
from lowtide.torch.call import call_of
from lowtide.torch.chunk.cuts import Cut, Uncut, Window
from lowtide.torch.chunk.rules import RULES, split_at

pytestmark = pytest.mark.slow

CUBE, IMAGES, VOLUMES = (5, 5, 5), (5, 4, 4, 4), (3, 2, 4, 4, 4)


def labels(*shape):
    return (torch.arange(torch.Size(shape).numel()) * 7 % 5).view(shape)


def ignoring(*shape):
    return labels(*shape).where(labels(*shape) != 3, -100)


def chain(*functions):
    def run(x):
        for function in functions:
            x = function(x)
        return x

    return run


def side_by_side(*functions):
    return lambda x: sum(function(x).sin().sum() for function in functions)


# A function, and its operands' shapes. Axes are equally long, so that no mix-up is refused.
CASES = {
    "broadcasts": (lambda a, b, c: a * b + c, CUBE, (5, 1), (5, 1, 5)),
    "activations": (
        chain(f.gelu, f.elu, f.hardswish, f.leaky_relu, f.mish, f.softplus, f.hardtanh, f.silu),
        (5, 5),
    ),
    "log sigmoid": (f.logsigmoid, (5, 5)),
    "gates": (lambda x: f.glu(f.hardsigmoid(x), 1), (4, 4, 4)),
    "fills": (
        lambda x: (1 - x).masked_fill(x > 0, 2) + torch.ones_like(x) + torch.ones(5, 5),
        CUBE,
    ),
    "casts": (lambda x: x.float().double() * 0 + x.expand(3, 5, 5), (5, 5)),
    "softmax": (lambda x: x.softmax(1).log_softmax(-1), CUBE),
    "scans": (lambda x: x.cumsum(0).logcumsumexp(0).flip(0).roll(2, 0), CUBE),
    "flat roll": (lambda x: x.roll(2), CUBE),
    "sorts": (lambda x: x.sort(1)[0].topk(3, 1)[0], CUBE),
    "joins": (lambda x: torch.cat([*x.split(2, 1)[::-1], *x.split([1, 4], 1)], 1), CUBE),
    "stacks": (lambda x: torch.stack(x.unbind(1)[1:], 2) + x[:, 1, :, None], CUBE),
    "gather": (lambda x: x.gather(1, labels(5, 5, 5)), CUBE),
    "short gather": (lambda x: x.gather(1, labels(1, 5, 3)), CUBE),
    "scatter": (lambda x, y: x.scatter(2, labels(5, 5, 5), y), CUBE, CUBE),
    "short scatter": (lambda x, y: x.scatter_add(2, labels(1, 5, 5), y), CUBE, (1, 5, 5)),
    "triangles": (lambda x: x.tril().triu(-1), CUBE),
    "pad": (lambda x: f.pad(x, (0, 0, 1, -1), value=2), CUBE),
    "permutes": (lambda x: x.permute(2, 0, 1).transpose(-1, 0).sin()[0].t(), CUBE),
    "reshapes": (
        lambda x: x.view(-1, 4).sin().view(4, 2, 1, 8).squeeze().cos().flatten(),
        (4, 4, 4),
    ),
    "uneven reshape": (lambda x: x.view(6, 4).sin().view(3, 8), (4, 6)),
    "shifts": (lambda x: x[:, :-1].exp() * x[:, 1:].sin(), CUBE),
    "slices": (lambda x: x[1:4, -2:, ::2].exp()[1:], CUBE),
    "from the end": (lambda x: x[-4:-1, -9:-2, -4:4].exp(), CUBE),
    "one row": (lambda x: x[:, 2:3].exp() * x, CUBE),
    "slice of merged axes": (lambda x: x.flatten(0, 1)[3:].exp(), CUBE),
    "writes": (
        lambda x, y: x.slice_scatter(y, 1, 1, 4).select_scatter(y[:, 0], 2, 1),
        CUBE,
        (5, 3, 5),
    ),
    "sums": (lambda x: x.sum(1) * x.mean((0, 2), True) * x.sum() + x.mean(), CUBE),
    "extremes": (lambda x: x.amax(1) + x.amin(1) + x.max(1)[0] + x.min(1)[0] + x.max(), CUBE),
    "places": (
        lambda x: x[:, 0] * (x.argmax(1) + x.argmin(1)) * (x > 0).any(1) * ~(x > 0).all(1),
        CUBE,
    ),
    "moments": (
        lambda x: x.var(1) + x.std(1) + x.norm(dim=1) + x.logsumexp(1) + torch.var_mean(x, 1)[1],
        CUBE,
    ),
    "products": (lambda x, w, b: f.linear(x, w, b) @ w, CUBE, (5, 5), (5,)),
    "batched products": (lambda a, b, c: torch.baddbmm(c, a, b) @ a, CUBE, CUBE, (5, 1)),
    "more reductions": (lambda x: x.prod(1) + torch.std_mean(x, 1)[0] + x.cumprod(1)[:, 2], CUBE),
    "largest of each": (
        lambda x, y: x.scatter_reduce(2, labels(5, 5, 5) // 2, y, "amax"),
        CUBE,
        CUBE,
    ),
    "copies": (
        lambda x, y: x.clone().copy_(y) * torch.full_like(x, 2) * x.clone().fill_(3) + x,
        CUBE,
        (5, 1),
    ),
    "picks": (lambda x: x.index_select(1, labels(5) // 2)[:, :, labels(5, 5)], CUBE),
    "index writes": (
        lambda x, y: x.index_fill(1, labels(2), 3).index_copy(1, labels(3)[1:], y),
        *(CUBE, (5, 2, 5)),
    ),
    "attention with dropout": (
        lambda q: f.scaled_dot_product_attention(q, q, q, dropout_p=0.3),
        (4, 4, 4, 4),
    ),
    "square": (lambda x: x @ x, (5, 5)),
    "embedding": (lambda w: f.embedding(labels(5, 5), w) @ w.t(), (5, 5)),
    "index": (
        lambda x: x[:, labels(5, 1), labels(5)] * x[labels(5)] * x[labels(5), :, labels(5)],
        CUBE,
    ),
    "one of each row": (lambda x: x.log_softmax(1)[torch.arange(5), labels(5) - 2], (5, 5)),
    "cross entropy": (lambda x: f.cross_entropy(x, ignoring(5), label_smoothing=0.1), (5, 5)),
    "weighted": (lambda x: f.cross_entropy(x, ignoring(5), torch.arange(5.0).double()), (5, 5)),
    "all ignored": (lambda x: f.cross_entropy(x, labels(5) * 0 - 100), (5, 5)),
    "unreduced": (lambda x: f.cross_entropy(x, ignoring(5), reduction="none"), (5, 5)),
    "classes first": (lambda x: f.cross_entropy(x, ignoring(5, 5), reduction="sum"), CUBE),
    "regression": (
        lambda x, y: f.mse_loss(x, y) + f.huber_loss(x, y) + f.smooth_l1_loss(x, y),
        (5, 5),
        (5, 5),
    ),
    "binary": (lambda x, y: f.binary_cross_entropy_with_logits(x, y.sigmoid()), (5, 5), (5, 5)),
    "layer norm": (lambda x, w, b: f.layer_norm(x, (5,), w, b), CUBE, (5,), (5,)),
    "group norm": (lambda x, w, b: f.group_norm(x, 2, w, b), IMAGES, (4,), (4,)),
    "frozen batch norm": (
        lambda x, w, b: f.batch_norm(x, w.detach(), b.detach().exp(), w, b),
        *(IMAGES, (4,), (4,)),
    ),
    "batch statistics": (lambda x: f.batch_norm(x, None, None, training=True), IMAGES),
    "convolution": (lambda x, w, b: f.conv2d(x, w, b, padding=1), IMAGES, (4, 4, 3, 3), (4,)),
    "convolution one pixel high": (
        lambda x, w, b: f.conv2d(x, w, b, padding=(0, 1)),
        *(IMAGES, (4, 4, 1, 3), (4,)),
    ),
    "pools": (
        side_by_side(
            *(lambda x: f.avg_pool2d(x, 2), lambda x: f.max_pool2d(x, 2)),
            *(lambda x: f.adaptive_avg_pool2d(x, 3), lambda x: f.adaptive_max_pool2d(x, 3)),
            *(lambda x: f.pad(x, (1,) * 4, "reflect"), lambda x: f.pad(x, (1,) * 4, "replicate")),
        ),
        IMAGES,
    ),
    "volumes": (
        side_by_side(
            *(lambda x: f.avg_pool3d(x, 2), lambda x: f.max_pool3d(x, 2)),
            lambda x: f.adaptive_avg_pool3d(x, 3),
        ),
        VOLUMES,
    ),
    "upsampling": (
        lambda x: f.interpolate(f.interpolate(x, (5, 5)), (7, 7), mode="bilinear"),
        IMAGES,
    ),
    "attention": (
        lambda q, k, v: f.scaled_dot_product_attention(q, k, v, q.detach()[:, :1]),
        *[(4, 4, 4, 4)] * 3,
    ),
    "dropout": (lambda x: f.dropout(x, 0.5).exp() * f.dropout(x, 0.3), CUBE),
}


@cache
def traced(case):
    function, *shapes = CASES[case]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    return trace(lambda *each: function(*(x * 2 for x in each)).sin(), *inputs)


@pytest.mark.parametrize("case", CASES)
def test_every_loop_gives_autograds_answers(case):
    joint = traced(case)
    regions = list(joint.every_region())
    assert any(regions)
    for tilings in regions:
        joint.assert_matches_autograd(tilings)


@pytest.mark.parametrize("case", ["attention", "frozen batch norm", "layer norm"])
def test_a_trip_may_miss_a_slice_of_the_batch(case):
    """Some kernels divide by the number of rows, which would end the process."""
    function, (rows, *rest), *shapes = CASES[case]
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in ((rows + 2, *rest), *shapes)]
    joint = trace(lambda x, *others: function(x.cos()[2:].sin(), *others).sin(), *inputs)
    for tilings in joint.every_region():
        joint.assert_matches_autograd(tilings)


def test_single_images_keep_a_layout_that_kernels_take():
    def norms(x):
        reshaped = x.sin().flatten(2).cos().view(IMAGES)
        return f.group_norm(x, 2).sin() + f.group_norm(reshaped, 2).sin()

    images = torch.randn(IMAGES, dtype=torch.float64).to(memory_format=torch.channels_last)
    joint = trace(norms, images)
    for tilings in joint.every_region(step=1):
        joint.assert_matches_autograd(tilings)


def test_an_ignored_label_has_no_weight():
    def loss(x):
        return f.cross_entropy(x, torch.tensor([-100, 1, 2]), torch.tensor([torch.inf, 1, 2]))

    trace(loss, torch.randn(3, 3)).assert_matches_autograd()


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_attention_on_a_gpu_is_cut_along_the_batch(kernel):
    """Only shapes can be checked here. `make gpu` runs the kernels."""
    from torch.fx.experimental.proxy_tensor import make_fx

    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")
    settings = () if kernel == "flash" else (None, True)
    heads = torch.empty(4, 2, 32, 8, dtype=torch.bfloat16, device="meta")
    graph = make_fx(lambda x: operator(x, x, x, *settings)[0], tracing_mode="fake")(heads).graph
    [node] = graph.find_nodes(op="call_function", target=operator.default)
    batch = Cut(0, Window(0, 4))
    split = split_at(call_of(node), 0, batch)
    assert (*split.operands, *split.results[:2]) == (batch,) * 5
    assert set(split.results[2:]) == {Uncut.PRIVATE}
    assert split_at(call_of(node), 0, Cut(2, Window(0, 32))) is None


def test_every_rule_is_for_an_operator_that_exists():
    for name in RULES:
        namespace, _, operator = name.rpartition("::")
        assert hasattr(getattr(torch.ops, namespace or "aten"), operator) or name == "prims::fma"
