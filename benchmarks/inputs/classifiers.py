"""A small ResNet that gives its own loss, with a batch to train on."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Classifier(nn.Module):
    """A stem, a stack of blocks and a head, which gives its own loss."""

    def __init__(self, stem: nn.Module, blocks: Sequence[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.stem, self.blocks, self.head = stem, nn.ModuleList(blocks), head
        self.checkpointed = False

    def forward(self, batch: Tensor, labels: Tensor) -> Tensor:
        x = self.stem(batch)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        return functional.cross_entropy(self.head(x).flatten(0, -2), labels.flatten())


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normed_convolution(channels, width, 1, 1),
            nn.ReLU(inplace=True),
            normed_convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normed_convolution(width, 4 * width, 1, 1),
        )
        keeps_shape = stride == 1 and channels == 4 * width
        self.shortcut = (
            nn.Identity() if keeps_shape else normed_convolution(channels, 4 * width, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


def normed_convolution(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


def half_resnet() -> tuple[Classifier, tuple[Tensor, Tensor]]:
    """ResNet-50's layout at half its width."""
    channels, blocks = 32, []
    for width, depth in ((32, 3), (64, 4), (128, 6), (256, 3)):
        for index in range(depth):
            blocks.append(Bottleneck(channels, width, 2 if index == 0 and width > 32 else 1))
            channels = 4 * width
    stem = nn.Sequential(normed_convolution(3, 32, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 100))
    return Classifier(stem, blocks, head), (torch.randn(24, 3, 128, 128), torch.randint(100, (24,)))
