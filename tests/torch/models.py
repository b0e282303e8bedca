"""Small models with the features that make recomputation go wrong."""

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")
nn, functional = torch.nn, torch.nn.functional


class Stack(nn.Module):
    """Layers that leave much to recompute, with `between` applied after each."""

    def __init__(self, between=lambda x: x, depth=3, width=32):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.between = between

    def forward(self, x):
        for layer in self.layers:
            x = self.between(layer(x).sin().tanh().cos())
        return x.square().mean()


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        shared = nn.BatchNorm2d(4)
        norms = (shared, nn.BatchNorm2d(4, momentum=0.3), shared, nn.BatchNorm2d(4).eval())
        layers = ((nn.Conv2d(4, 4, 3, padding=1), norm, nn.ReLU(inplace=True)) for norm in norms)
        self.layers = nn.Sequential(*(part for layer in layers for part in layer))

    def forward(self, x):
        return self.layers(x.view(-1, 4, 8, 32)).square().mean()


class Mutating(Stack):
    """Reads its input and a buffer through views, then overwrites both."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(32))

    def forward(self, x):
        loss = super().forward((x.t() * 2).t().cos() * self.scale.view(1, -1).exp())
        x.add_(1)
        self.scale.mul_(0.5)
        return loss


class MutatingLater(Stack):
    def forward(self, x):
        loss = super().forward((x * 2).cos())
        torch._dynamo.graph_break()
        x.add_(1)
        return loss


class Tied(Stack):
    def __init__(self):
        super().__init__()
        self.layers[2].weight = self.layers[0].weight
        self.unused = nn.Parameter(torch.ones(3))


class ManyOutputs(Stack):
    def forward(self, x):
        hidden = self.layers[0](x).sin()
        return super().forward(hidden), hidden, hidden.t()[1:], hidden.argmax(), x[0]


class Embeddings(nn.Module):
    def __init__(self, vocabulary, length, width):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens):
        return self.tokens(tokens) + self.positions


class DecoderBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
            nn.Dropout(0.1),
        )

    def forward(self, x):
        parts = self.project(x).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def views(x):
    left, right = x.chunk(2, dim=1)
    x = torch.cat([right, left], dim=1)
    x[:, :4].mul_(2)
    return x.t().contiguous().t() + x[:1].expand_as(x) + torch.tensor([0.5, 1.0]).repeat(16)


def attention(x):
    heads = x.view(1, -1, 2, 16).transpose(1, 2)
    attended = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    return attended.transpose(1, 2).reshape(x.shape)


def noise(x):
    return functional.dropout(x, 0.3) + torch.rand(32) * torch.randn_like(x)


def graph_break(x):
    torch._dynamo.graph_break()
    return x


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Stack(noise), Stack()

    def forward(self, x):
        return self.second(graph_break(self.first(x)) * x)


def checkpointed(x):
    return torch.utils.checkpoint.checkpoint(lambda y: noise(y).sin(), x, use_reentrant=False)


def branch(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0].abs() < 0.9)


@torch.library.custom_op("lowtide_tests::jitter", mutates_args=())
def jitter(x: torch.Tensor) -> torch.Tensor:
    """Random, though nothing says so."""
    return torch.rand_like(x)


jitter.register_fake(torch.empty_like)


class Encoder(Stack):
    def __init__(self):
        super().__init__(depth=1)
        self.encoder = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)

    def forward(self, x):
        return super().forward(self.encoder(x.view(4, -1, 32)))
