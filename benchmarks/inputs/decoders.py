"""SmolLM2 with its key-value cache as inputs and outputs, in float and with 4-bit weights."""

import subprocess
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
import transformers
from torch import Tensor, nn

from benchmarks import machine
from benchmarks.inputs import streams
from benchmarks.inputs.published import downloading
from benchmarks.suite import PAST, PRESENT

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SAMPLE_TOKENS = 1024
_OPSET = 17


class _FlatCache(transformers.DynamicCache):
    """Each layer's keys and then its values. Appending is one Concat, whatever the length."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.tensors = list(tensors)

    def update(
        self, keys: Tensor, values: Tensor, layer: int, *_: object, **__: object
    ) -> list[Tensor]:
        for index, new in enumerate((keys, values), start=2 * layer):
            self.tensors[index] = torch.cat((self.tensors[index], new), dim=2)
        return self.tensors[2 * layer : 2 * layer + 2]


class _Step(nn.Module):
    """It builds the mask itself, since transformers' way would fix the traced lengths."""

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, tokens: Tensor, kept: Tensor, positions: Tensor, *past: Tensor) -> tuple:
        columns = torch.arange(kept.size(1))
        rows = columns[past[0].size(2) :].unsqueeze(1)
        is_hidden = (columns > rows) | (kept == 0).unsqueeze(1).unsqueeze(1)
        reply = self.decoder(
            input_ids=tokens,
            attention_mask=is_hidden.float() * torch.finfo(torch.float32).min,
            position_ids=positions,
            cache=(cache := _FlatCache(past)),
        )
        return reply.logits, *cache.tensors


def chat(model: Path) -> None:
    with downloading(REPOSITORY):
        decoder = transformers.AutoModelForCausalLM.from_pretrained(
            REPOSITORY, attn_implementation="eager"
        )
    export(decoder.float(), model)
    _save_sample(model, decoder.config)


def chat_int4(model: Path) -> None:
    """By onnxruntime-genai's builder: a script, which imports its neighbours by bare names."""
    machine.require("onnxruntime-genai")
    with downloading(REPOSITORY):
        config = transformers.AutoConfig.from_pretrained(REPOSITORY)
    package = metadata.distribution("onnxruntime-genai")
    script = package.locate_file("onnxruntime_genai/models/builder.py")
    with TemporaryDirectory(dir=model.parent) as work:
        flags = {
            "--model_name": [REPOSITORY],
            "--precision": ["int4"],
            "--execution_provider": ["cpu"],
            "--output": [work],
            "--extra_options": [f"filename={model.name}", "hf_token=false"],
        }
        words = [word for flag, values in flags.items() for word in (flag, *values)]
        subprocess.run([sys.executable, str(script), *words], cwd=work, check=True)
        for file in Path(work).glob(f"{model.name}*"):
            file.replace(model.with_name(file.name))
    _save_sample(model, config)


BUILDERS = {build.__name__: build for build in (chat, chat_int4)}


def export(decoder: nn.Module, model: Path) -> None:
    config = decoder.config
    slots = [f"{at}.{half}" for at in range(config.num_hidden_layers) for half in ("key", "value")]
    inputs = {
        "input_ids": ("batch", "sequence"),
        "attention_mask": ("batch", "total"),
        "position_ids": ("batch", "sequence"),
        **{PAST + slot: ("batch", None, "past") for slot in slots},
    }
    outputs = {
        "logits": ("batch", "sequence"),
        **{PRESENT + slot: ("batch", None, "total") for slot in slots},
    }
    traced = streams.tokens(np.random.default_rng(0), count=4, cached_count=6)
    past = [torch.zeros(_cache_shape(config, 6)) for _ in slots]
    torch.onnx.export(
        _Step(decoder).eval().requires_grad_(False),
        (*map(torch.from_numpy, traced.values()), *past),
        model,
        input_names=[*inputs],
        output_names=[*outputs],
        dynamic_axes={
            name: {axis: size for axis, size in enumerate(sizes) if size}
            for name, sizes in (inputs | outputs).items()
        },
        opset_version=_OPSET,
        dynamo=False,
    )


def _cache_shape(config: transformers.LlamaConfig, length: int) -> tuple[int, ...]:
    return 1, config.num_key_value_heads, length, config.head_dim


def _save_sample(model: Path, config: transformers.LlamaConfig) -> None:
    """A prompt, with an empty cache."""
    prompt = streams.tokens(np.random.default_rng(0), _SAMPLE_TOKENS)
    no_past = np.empty(_cache_shape(config, 0), np.float32)
    inputs = onnx.load(model, load_external_data=False).graph.input
    np.savez(model.with_suffix(".npz"), **{x.name: prompt.get(x.name, no_past) for x in inputs})
