"""Training steps as cost graphs. Tracing runs no operator, so the models have published sizes."""

import torch
import transformers

import lowtide.torch
from benchmarks.inputs.training import Workload, image_classifier, language_model


def gpt2() -> Workload:
    return language_model(transformers.GPT2Config(use_cache=False), tokens=(2, 1024))


def bert() -> Workload:
    config = transformers.BertConfig()
    batch = {
        "input_ids": torch.randint(config.vocab_size, (16, 512)),
        "labels": torch.randint(config.num_labels, (16,)),
    }
    return Workload(transformers.BertForSequenceClassification(config), batch)


def vit() -> Workload:
    return image_classifier(transformers.ViTConfig(num_labels=1000), images=32, side=224)


def resnet50() -> Workload:
    return image_classifier(transformers.ResNetConfig(num_labels=1000), images=32, side=224)


_STEPS = {build.__name__: build for build in (gpt2, bert, vit, resnet50)}


def cost_graph(name: str) -> object:
    workload = _STEPS[name]()
    workload.model.train()
    return lowtide.torch.cost_graph(workload.loss)
