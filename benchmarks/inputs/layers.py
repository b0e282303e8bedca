"""Building blocks of the exported models."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class FirstOutput(nn.Module):
    """A transformers model as a function of one tensor to one tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class DenseBlock(nn.Module):
    """Every convolution sees the outputs of all those before it."""

    def __init__(self, width: int, growth: int, depth: int) -> None:
        super().__init__()
        self.growing = nn.ModuleList(conv(width + i * growth, growth) for i in range(depth))
        self.closing = conv(width + depth * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        seen = [x]
        for layer in self.growing:
            features = layer(torch.cat(seen, 1) if len(seen) > 1 else x)
            seen.append(functional.leaky_relu(features, 0.2))
        return x + 0.2 * self.closing(torch.cat(seen, 1))


class Level(nn.Module):
    """A U-Net from one resolution down: the levels below run between its two halves."""

    def __init__(self, channels: int, width: int, levels_below: int) -> None:
        super().__init__()
        self.entry = double_conv(channels, width)
        self.is_lowest = not levels_below
        if levels_below:
            inner = Level(width, 2 * width, levels_below - 1)
            enlarge = nn.ConvTranspose2d(2 * width, width, kernel_size=2, stride=2)
            self.below = nn.Sequential(nn.MaxPool2d(2), inner, enlarge)
            self.exit = double_conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        kept = self.entry(x)
        return kept if self.is_lowest else self.exit(torch.cat((kept, self.below(kept)), dim=1))


def double_conv(channels: int, width: int) -> nn.Module:
    halves = (
        nn.Sequential(conv(n, width), nn.BatchNorm2d(width), nn.ReLU()) for n in (channels, width)
    )
    return nn.Sequential(*halves)


def conv(channels_in: int, channels_out: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, 3, padding=dilation, dilation=dilation)
