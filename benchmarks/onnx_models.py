"""Export one or two small models of each kind that lowtide is meant to shrink.

    python benchmarks/onnx_models.py FOLDER [NAME ...]

Each gives NAME.onnx and its sample, NAME.npz. The weights are random and seeded, since memory and
latency depend on shapes alone. Needs torch, transformers and onnxscript.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

OPSET = 18
VOCABULARY = 1000


@dataclass(frozen=True)
class Recipe:
    module: nn.Module
    input_name: str
    sample: Tensor
    dynamic_axes: dict[int, torch.export.Dim] | None = None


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


def conv(channels_in: int, channels_out: int) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, 3, padding=1)


def tokens(batch: int, length: int) -> Tensor:
    return torch.randint(VOCABULARY, (batch, length))


def images(batch: int, side: int) -> Tensor:
    return torch.randn(batch, 3, side, side)


def decoder() -> Recipe:
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=256,
        intermediate_size=704,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=2,
        use_cache=False,
    )
    return Recipe(FirstOutput(transformers.LlamaModel(config)), "input_ids", tokens(1, 2048))


def decoder_dynamic() -> Recipe:
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=2048,
        n_embd=256,
        n_layer=2,
        n_head=8,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=2048)}
    return Recipe(FirstOutput(transformers.GPT2Model(config)), "input_ids", tokens(2, 1280), axes)


def cnn_batch() -> Recipe:
    config = transformers.ResNetConfig(
        hidden_sizes=[128, 256, 512, 1024], depths=[1, 1, 1, 1], num_labels=100
    )
    model = transformers.ResNetForImageClassification(config)
    return Recipe(FirstOutput(model), "pixel_values", images(32, 224))


def cnn_batch_mobile() -> Recipe:
    # At the default scale of weights the signal dies out, and every input gives the same output.
    config = transformers.MobileNetV2Config(num_labels=100, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return Recipe(FirstOutput(model), "pixel_values", images(24, 224))


def vit_large_image() -> Recipe:
    config = transformers.ViTConfig(
        image_size=768,
        hidden_size=256,
        intermediate_size=1024,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_labels=100,
    )
    model = transformers.ViTForImageClassification(config)
    return Recipe(FirstOutput(model), "pixel_values", images(1, 768))


def upscaler() -> Recipe:
    width = 32
    blocks = [Residual(conv(width, width), nn.ReLU(), conv(width, width)) for _ in range(4)]
    doublings = [nn.Sequential(conv(width, 4 * width), nn.PixelShuffle(2)) for _ in range(2)]
    model = nn.Sequential(
        conv(3, width), Residual(*blocks, conv(width, width)), *doublings, conv(width, 3)
    )
    return Recipe(model, "image", images(1, 256))


def upscaler_resize() -> Recipe:
    width = 32
    blocks = [DenseBlock(width, growth=16, depth=4) for _ in range(2)]
    doublings = [
        nn.Sequential(nn.Upsample(scale_factor=2), conv(width, width), nn.LeakyReLU(0.2))
        for _ in range(2)
    ]
    model = nn.Sequential(
        conv(3, width),
        Residual(*blocks, conv(width, width)),
        *doublings,
        conv(width, width),
        nn.LeakyReLU(0.2),
        conv(width, 3),
    )
    return Recipe(model, "image", images(1, 208))


def waveform() -> Recipe:
    config = transformers.Wav2Vec2Config(
        conv_dim=(256,) * 7,
        feat_extract_norm="group",
        hidden_size=256,
        intermediate_size=1024,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    audio = torch.randn(1, 20 * 16_000)
    return Recipe(FirstOutput(transformers.Wav2Vec2Model(config)), "input_values", audio)


RECIPES: dict[str, Callable[[], Recipe]] = {
    build.__name__: build
    for build in (
        decoder,
        cnn_batch,
        upscaler,
        upscaler_resize,
        vit_large_image,
        waveform,
        decoder_dynamic,
        cnn_batch_mobile,
    )
}


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    recipe = RECIPES[name]()
    torch.onnx.export(
        recipe.module.eval(),
        (recipe.sample,),
        folder / f"{name}.onnx",
        input_names=[recipe.input_name],
        output_names=["output"],
        dynamic_shapes=(recipe.dynamic_axes,) if recipe.dynamic_axes else None,
        opset_version=OPSET,
        external_data=False,
        verbose=False,
    )
    np.savez(folder / f"{name}.npz", **{recipe.input_name: recipe.sample.numpy()})


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the benchmark's models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(RECIPES)}")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in RECIPES]:
        parser.error(f"there is no model called {unknown[0]}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or RECIPES:
        export(name, arguments.folder)
        print(arguments.folder / f"{name}.onnx", flush=True)


if __name__ == "__main__":
    main()
