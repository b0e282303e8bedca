"""Models to train, each with a batch. Those of Hugging Face are built from their configurations.

A `small` one is for the table, on a CPU. A `full` one has a published model's widths and
vocabulary, and is for a GPU. A `tiny` one only shows that the code runs.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from benchmarks.inputs import classifiers

Scale = Literal["tiny", "small", "full"]

_IGNORED = -100
_IGNORED_SHARE = 0.2
_LOSS_CHUNKS = 16


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    batch: Mapping[str, Tensor]

    def loss(self) -> Tensor:
        output = self.model(**self.batch)
        return output if isinstance(output, Tensor) else output.loss

    @property
    def is_language_model(self) -> bool:
        return "input_ids" in self.batch

    def chunked_loss(self) -> Tensor:
        """A language model's loss as people write it by hand, with a few logits at a time."""

        def summed(states: Tensor, labels: Tensor) -> Tensor:
            logits = self.model.get_output_embeddings()(states)
            return functional.cross_entropy(logits, labels, reduction="sum")

        states = self.model.base_model(self.batch["input_ids"]).last_hidden_state.flatten(0, 1)
        following = functional.pad(self.batch["labels"][:, 1:], (0, 1), value=_IGNORED).flatten()
        chunks = zip(states.chunk(_LOSS_CHUNKS), following.chunk(_LOSS_CHUNKS), strict=True)
        total = sum(checkpoint(summed, *chunk, use_reentrant=False) for chunk in chunks)
        return total / following.ne(_IGNORED).sum()

    def checkpointed(self) -> Self:
        """A copy that runs each block again in the backward pass."""
        other = copy.deepcopy(self)
        if isinstance(other.model, classifiers.Classifier):
            other.model.checkpointed = True
        else:
            other.model.activation_checkpointing_enable()
        return other


def qwen(scale: Scale) -> Workload:
    """At full scale, a third of the layers of Qwen2-0.5B."""
    layers, width, inner, heads, vocabulary, tokens = {
        "tiny": (1, 32, 96, 4, 2048, (2, 128)),
        "small": (4, 256, 1408, 4, 32_000, (2, 1024)),
        "full": (8, 896, 4864, 14, 151_936, (2, 1024)),
    }[scale]
    config = transformers.Qwen2Config(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=2,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return language_model(config, tokens)


def gpt2(scale: Scale) -> Workload:
    """At full scale, distilgpt2. It has no dropout, which Inductor draws differently."""
    layers, width, heads, vocabulary, tokens = {
        "tiny": (1, 32, 2, 2053, (2, 128)),
        "small": (4, 192, 3, 50_257, (4, 512)),
        "full": (6, 768, 12, 50_257, (4, 1024)),
    }[scale]
    config = transformers.GPT2Config(
        n_layer=layers,
        n_embd=width,
        n_head=heads,
        vocab_size=vocabulary,
        bos_token_id=None,
        eos_token_id=None,
        attn_pdrop=0.0,
        embd_pdrop=0.0,
        resid_pdrop=0.0,
        use_cache=False,
    )
    return language_model(config, tokens)


def language_model(config: transformers.PretrainedConfig, tokens: tuple[int, int]) -> Workload:
    ids = torch.randint(config.vocab_size, tokens)
    labels = ids.masked_fill(torch.rand(tokens) < _IGNORED_SHARE, _IGNORED)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return Workload(model, {"input_ids": ids, "labels": labels})


def vit(scale: Scale) -> Workload:
    """At full scale, two thirds of the layers of ViT-Base."""
    layers, width, heads, images, side, patch = {
        "tiny": (3, 32, 2, 16, 16, 2),
        "small": (6, 192, 3, 24, 224, 16),
        "full": (8, 768, 12, 48, 224, 16),
    }[scale]
    config = transformers.ViTConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
        image_size=side,
        patch_size=patch,
        num_labels=10,
    )
    return image_classifier(config, images, side)


def image_classifier(config: transformers.PretrainedConfig, images: int, side: int) -> Workload:
    batch = {
        "pixel_values": torch.randn(images, 3, side, side),
        "labels": torch.randint(config.num_labels, (images,)),
    }
    return Workload(transformers.AutoModelForImageClassification.from_config(config), batch)


def half_resnet(_: Scale) -> Workload:
    model, (images, labels) = classifiers.half_resnet()
    return Workload(model, {"batch": images, "labels": labels})


WORKLOADS: Mapping[str, Callable[[Scale], Workload]] = {
    build.__name__: build for build in (qwen, gpt2, vit, half_resnet)
}


def built(name: str, scale: Scale, device: str = "cpu") -> Workload:
    torch.manual_seed(0)
    with torch.device(device):
        workload = WORKLOADS[name](scale)
    workload.model.train()
    return workload
