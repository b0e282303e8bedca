"""The requests that a server of each kind of model gets: seeded, of mixed sizes, large and small.

A stream is given the model's sample, from which it takes only names and fixed shapes.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from benchmarks.suite import PAST

Feeds = Mapping[str, NDArray[np.generic]]
Stream = Callable[[np.random.Generator, Feeds], Iterator[Feeds]]

_BATCHES_BY_TOKENS = ((8, 512), (1, 10), (32, 80), (4, 256), (1, 16), (20, 416), (12, 160), (1, 8))
_PAGE_SIDES = ((1504, 1088), (640, 960), (192, 256), (2016, 1376), (1120, 800), (768, 768))
_PHONEME_COUNTS = (40, 10, 56, 28)
_PROMPT_TOKENS = (160, 1024)
_DECODING_STEPS = 12


def sentences(random: np.random.Generator, batch: int, length: int) -> Feeds:
    """Padded to the first one's length, as a tokenizer pads to the longest."""
    lengths = np.array([length, *random.integers(length // 4, length, batch - 1)])
    is_token = np.arange(length) < lengths.reshape(batch, 1)
    return {
        "input_ids": np.where(is_token, random.integers(1, 30_522, is_token.shape), 0),
        "attention_mask": np.where(is_token, 1, 0),
        "token_type_ids": np.zeros(is_token.shape, np.int64),
    }


def scan(random: np.random.Generator, height: int, width: int) -> Feeds:
    """Words of speckled ink on white paper. On plain noise, a detector's output is all zeros."""
    paper = np.ones((1, 3, height, width), np.float32)
    for top in range(16, height - 32, 40):
        for left in range(16, width - 112, 112):
            ink = random.uniform(-1, 1, (6, random.integers(16, 48))).round()
            word = ink.repeat(3, axis=0).repeat(2, axis=1)
            paper[..., top : top + word.shape[0], left : left + word.shape[1]] = word
    return {"x": paper}


def utterance(random: np.random.Generator, phoneme_count: int) -> Feeds:
    """For Kokoro, whose token 0 marks both ends and whose tokens from 50 to 65 are letters."""
    return {
        "input_ids": np.array([[0, *random.integers(50, 66, phoneme_count), 0]]),
        "style": random.normal(scale=0.1, size=(1, 256)).astype(np.float32),
        "speed": np.array([1.0], np.float32),
    }


def tokens(random: np.random.Generator, count: int, cached_count: int = 0) -> Feeds:
    """For a decoder, without its cache."""
    return {
        "input_ids": random.integers(32_000, size=(1, count)),
        "attention_mask": np.full((1, cached_count + count), 1),
        "position_ids": cached_count + np.arange(count).reshape(1, count),
    }


def texts(random: np.random.Generator, _: Feeds) -> Iterator[Feeds]:
    return (sentences(random, *size) for size in _BATCHES_BY_TOKENS)


def scans(random: np.random.Generator, _: Feeds) -> Iterator[Feeds]:
    return (scan(random, *sides) for sides in _PAGE_SIDES)


def utterances(random: np.random.Generator, _: Feeds) -> Iterator[Feeds]:
    return (utterance(random, count) for count in _PHONEME_COUNTS)


def photos(random: np.random.Generator, sample: Feeds) -> Iterator[Feeds]:
    """For a model that takes one size only."""
    for _ in range(4):
        yield {name: random.normal(size=x.shape).astype(x.dtype) for name, x in sample.items()}


def conversations(random: np.random.Generator, sample: Feeds) -> Iterator[Feeds]:
    """A prompt brings an empty cache. A decoding step brings none, and so gets the last reply's."""
    no_past = {name: each[:1, :, :0] for name, each in sample.items() if name.startswith(PAST)}
    for prompt_count in _PROMPT_TOKENS:
        yield {**tokens(random, prompt_count), **no_past}
        yield from (tokens(random, 1, prompt_count + step) for step in range(_DECODING_STEPS))
