"""Which loops a joint graph gets, and that they give autograd's answers."""

import random

import pytest

from tests.torch.chunk.joints import trace
from tests.torch.models import Clipped, torch
from tests.torch.models import functional as f

# isort: split
from lowtide.solvers.tiling import SizePolicy
from lowtide.torch.chunk.planner import ChunkPlanner

pytestmark = pytest.mark.slow

BATCH, TOKENS, WIDTH, WORDS = 2, 61, 8, 3000
LOGITS_BYTES = BATCH * TOKENS * WORDS * 8


def labels():
    words = torch.arange(BATCH * TOKENS).view(BATCH, TOKENS) * 37 % WORDS
    return words.where(words % 5 > 0, -100)


def plain(logits, **settings):
    return f.cross_entropy(logits.flatten(0, 1), labels().flatten(), **settings)


def shifted(logits):
    return f.cross_entropy(logits[:, :-1].reshape(-1, WORDS), labels()[:, 1:].reshape(-1))


def log_likelihoods(logits):
    return logits.log_softmax(-1).gather(-1, labels().clamp(min=0)[..., None])


def by_index(logits):
    return (
        -logits.flatten(0, 1)
        .log_softmax(1)[torch.arange(BATCH * TOKENS), labels().flatten()]
        .mean()
    )


class Limited(torch.autograd.Function):
    """Its backward pass is not linear in the gradient."""

    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-1e-5, 1e-5)


ONE_LOOP = {
    "ignored labels": plain,
    "label smoothing": lambda logits: plain(logits, label_smoothing=0.1),
    "shifted": shifted,
    "the last tokens": lambda logits: logits[:, -41:-1].logsumexp(-1).mean(),
    "capped": lambda logits: plain(3 * (logits / 3).tanh()),
    "two terms": lambda logits: plain(logits) + 0.1 * logits.logsumexp(-1).square().mean(),
    "a function of the mean": lambda logits: plain(logits).sqrt(),
    "gathered": lambda logits: (log_likelihoods(logits)[..., 0] * (labels() >= 0)).sum(),
    "indexed": by_index,
    "regression": lambda logits: f.mse_loss(logits, torch.ones_like(logits)),
    "many labels": lambda logits: f.binary_cross_entropy(
        logits.sigmoid(), logits.detach().cos().abs()
    ),
    "the largest logit": lambda logits: -f.logsigmoid(logits).mean() + logits.detach().max(),
    "a linear custom gradient": lambda logits: plain(Clipped.apply(logits)),
}
TWO_LOOPS = {
    "preferences": lambda logits: f.logsigmoid(log_likelihoods(logits).mean(1).diff(dim=0)).sum(),
    "a loss for each token": lambda logits: plain(logits, reduction="none"),
    "a clipped gradient": lambda logits: plain(Limited.apply(logits)),
}


def head(loss, dtype=torch.float64):
    def step(table, bias):
        return loss(f.linear(f.embedding(labels().clamp(min=0), table).tanh(), table, bias))

    joint = trace(step, torch.randn(WORDS, WIDTH, dtype=dtype), torch.randn(WORDS, dtype=dtype))
    planner = ChunkPlanner(joint.scope)
    return joint, planner.tilings(SizePolicy(planner.keep_sizes[0], LOGITS_BYTES // 2))


@pytest.mark.parametrize("loss", ONE_LOOP | TWO_LOOPS)
def test_the_logits_exist_only_in_pieces(loss):
    joint, tilings = head((ONE_LOOP | TWO_LOOPS)[loss])
    joint.assert_matches_autograd(tilings)
    assert len(tilings) == (1 if loss in ONE_LOOP else 2)
    in_loops = {node for tiling in tilings for node in tiling.cost.stage.nodes}
    outputs = {value for tiling in tilings for value in tiling.cost.stage.outputs}
    for value in (it for node in joint.scope.operators for it in joint.scope.values_of(node)):
        if joint.scope.size_bytes(value) > LOGITS_BYTES // 2:
            assert value[0] in in_loops
            assert value not in outputs


def test_one_image_is_cut_along_its_pixels():
    def step(image, weight):
        return f.cross_entropy(f.conv2d(image, weight), torch.arange(32 * 32).view(1, 32, 32) % 200)

    joint = trace(step, torch.randn(1, 2, 32, 32).double(), torch.randn(200, 2, 1, 1).double())
    planner = ChunkPlanner(joint.scope)
    [tiling] = planner.tilings(SizePolicy(planner.keep_sizes[0], 500_000))
    joint.assert_matches_autograd([tiling])
    assert max(map(joint.scope.size_bytes, tiling.cost.stage.outputs)) == 2 * 32 * 32 * 8


def test_a_scalars_gradient_keeps_its_type_under_a_wider_loss():
    joint = trace(lambda x, t: (x * t).sin().double().sum(), torch.randn(5, 3), torch.randn(()))
    regions = list(joint.every_region(keep_bytes=8))
    assert any(tiling.cost.stage.factor for tilings in regions for tiling in tilings)
    for tilings in regions:
        joint.assert_matches_autograd(tilings)


def test_float16_gradients_wait_for_the_loss_scale():
    _, tilings = head(lambda logits: plain(logits.float()), torch.float16)
    assert [tiling.cost.stage.is_forward for tiling in tilings] == [True, False]


LAYERS = (
    lambda x, w: x + f.gelu(x @ w) @ w.t(),
    lambda x, w: x * (f.silu(x @ w) * (x @ w.cos())).sum(-1, keepdim=True).tanh(),
    lambda x, w: f.layer_norm(x, x.shape[-1:], w[:, 0]),
    lambda x, w: (x @ x.transpose(1, 2)).softmax(-1) @ x,
    lambda x, w: x - x.mean(0),
    lambda x, w: x / (1 + (x @ w).square().mean()),
    lambda x, w: x + f.dropout(x @ w, 0.2) @ w.t(),
    lambda x, w: x + torch.randn_like(x) * torch.rand(6, dtype=x.dtype),
    lambda x, w: f.pad((x @ w)[:, 1:].sin() @ w.t(), (0, 0, 1, 0)) + x,
    lambda x, w: x.cumsum(1).transpose(0, 1).contiguous().sin().transpose(0, 1),
    lambda x, w: Limited.apply(x @ w).tanh() @ w.t() + x,
    lambda x, w: (x @ w).flatten(0, 1).softmax(0).view(*x.shape[:2], -1) @ w.t() + x.detach(),
)
LOSSES = (torch.mean, lambda x: x.square().sum().sqrt(), lambda x: x.sum(1), lambda x: x)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_under_any_policy(seed, monkeypatch):
    monkeypatch.setattr("lowtide.torch.chunk.cost._MOST_SLOWDOWN", 1000)
    draw = random.Random(seed)
    layers, loss = draw.choices(LAYERS, k=draw.randint(2, 5)), draw.choice(LOSSES)
    picks = [draw.randrange(2) for _ in layers]

    def step(x, *weights):
        for layer, pick in zip(layers, picks, strict=True):
            x = layer(x, weights[pick] / 4)
        return loss(x * weights[0][:, 0] * weights[1][:, 0])

    shapes = (draw.randint(2, 5), draw.randint(3, 19), 6), (6, 40), (6, 17)
    joint = trace(step, *(torch.randn(shape, dtype=torch.float64) for shape in shapes))
    planner = ChunkPlanner(joint.scope)
    plans = [
        planner.tilings(SizePolicy(keep_bytes, draw.choice((1, 4000, 20_000))))
        for keep_bytes in planner.keep_sizes
    ]
    for tilings in (*plans, *joint.every_region(planner.keep_sizes[0], step=3)):
        joint.assert_matches_autograd(tilings)
