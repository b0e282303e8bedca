"""A model or two of each kind that lowtide is meant to shrink, and some that it can't.

The weights are random and seeded, since memory and latency depend on shapes alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from benchmarks.inputs.layers import DenseBlock, FirstOutput, Level, Residual, conv

OPSET = 18
VOCABULARY = 1000


@dataclass(frozen=True)
class Recipe:
    module: nn.Module
    input_name: str
    sample: Tensor
    dynamic_axes: dict[int, torch.export.Dim] | None = None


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


def upscaler_dilated() -> Recipe:
    width = 48
    blocks = [
        Residual(conv(width, width, dilation), nn.ReLU(), conv(width, width, dilation))
        for dilation in (1, 2, 4, 1, 2, 4, 1, 2)
    ]
    model = nn.Sequential(
        conv(3, width), Residual(*blocks, conv(width, width)), conv(width, 12), nn.PixelShuffle(2)
    )
    return Recipe(model, "image", torch.randn(1, 3, 357, 501))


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


def whisper() -> Recipe:
    config = transformers.WhisperConfig(encoder_layers=4, attn_implementation="eager")
    spectrogram = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
    return Recipe(FirstOutput(transformers.WhisperModel(config).encoder), "x", spectrogram)


def unet() -> Recipe:
    return calibrated(nn.Sequential(Level(3, 32, 4), nn.Conv2d(32, 2, 1)), images(1, 512))


def distilgpt2() -> Recipe:
    config = transformers.GPT2Config(n_layer=6, use_cache=False, attn_implementation="eager")
    return Recipe(FirstOutput(transformers.GPT2LMHeadModel(config)), "x", tokens(1, 1024))


def vit() -> Recipe:
    model = transformers.ViTModel(transformers.ViTConfig(attn_implementation="eager"))
    return Recipe(FirstOutput(model), "x", images(1, 224))


def resnet50() -> Recipe:
    model = transformers.ResNetModel(transformers.ResNetConfig())
    return calibrated(FirstOutput(model), images(1, 224))


def mobilenet() -> Recipe:
    model = transformers.MobileNetV2Model(transformers.MobileNetV2Config())
    return calibrated(FirstOutput(model), images(1, 224))


def calibrated(module: nn.Module, sample: Tensor) -> Recipe:
    """Batch norms get the sample's statistics, or the signal would die out or blow up."""
    torch.optim.swa_utils.update_bn([sample], module)
    return Recipe(module, "x", sample)


RECIPES: dict[str, Callable[[], Recipe]] = {
    build.__name__: build
    for build in (
        *(decoder, decoder_dynamic, distilgpt2, whisper, waveform, vit, vit_large_image),
        *(resnet50, mobilenet, cnn_batch, cnn_batch_mobile, unet),
        *(upscaler, upscaler_dilated, upscaler_resize),
    )
}


def export(model: Path) -> None:
    torch.manual_seed(0)
    recipe = RECIPES[model.stem]()
    torch.onnx.export(
        recipe.module.eval(),
        (recipe.sample,),
        model,
        input_names=[recipe.input_name],
        output_names=["output"],
        dynamic_shapes=(recipe.dynamic_axes,) if recipe.dynamic_axes else None,
        opset_version=OPSET,
        external_data=False,
        verbose=False,
    )
    np.savez(model.with_suffix(".npz"), **{recipe.input_name: recipe.sample.numpy()})
