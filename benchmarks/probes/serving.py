"""A model as a server runs it: stock onnxruntime with its default options, over many requests.

This checks lowtide's own figures, so it imports nothing of lowtide's.
"""

import math
import multiprocessing
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
from numpy.typing import NDArray

from benchmarks.probes.records import Deployment, Index, Service
from benchmarks.suite import PAST, PRESENT
from benchmarks.timing import in_turns

Tensors = dict[str, NDArray[np.generic]]

_POLL_SECONDS = 0.001
_PASSES = 2
"""onnxruntime plans a shape's memory pattern in one run, and allocates it in the next."""

_SECONDS_A_REQUEST = 0.4
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 40
_SMALLEST_SHARE = 0.25
_FATAL_ONLY = 4


class _Server:
    def __init__(self, deployment: Deployment, *, shares_cores: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.enable_mem_pattern = deployment.memory_pattern
        options.log_severity_level = _FATAL_ONLY
        if shares_cores:  # Its idle threads would spin, and slow the session whose turn it is.
            options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(
            deployment.model, options, ["CPUExecutionProvider"]
        )
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.answer = self._example_by_example if deployment.batch_loop else self._at_once

    def _at_once(self, feeds: Tensors) -> Tensors:
        return dict(zip(self._output_names, self._session.run(None, feeds), strict=True))

    def _example_by_example(self, feeds: Tensors) -> Tensors:
        """The reply is filled in place. Concatenating would hold it twice."""
        [batch] = {len(tensor) for tensor in feeds.values()}
        reply: Tensors = {}
        for at in range(batch):
            example = {name: tensor[at : at + 1] for name, tensor in feeds.items()}
            for name, [row] in self._at_once(example).items():
                if at == 0:
                    reply[name] = np.empty((batch, *row.shape), row.dtype)
                reply[name][at] = row
        return reply


@dataclass(frozen=True)
class _Trial:
    """One request, with an entry for each deployment."""

    seconds: Sequence[float]
    errors: Sequence[float]


def private_peak_bytes(deployment: Deployment, requests: Sequence[Path]) -> int:
    """Of a fresh process, from before it loads the model. Linux records no such peak: we watch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        server = psutil.Process(pool.submit(_idle_process_id).result())
        idle_bytes = peak_bytes = _private_bytes(server)
        serving = pool.submit(_serve, deployment, requests)
        while wait([serving], _POLL_SECONDS).not_done:
            peak_bytes = max(peak_bytes, _private_bytes(server))
        return max(peak_bytes, serving.result()) - idle_bytes


def services(
    deployments: Sequence[Deployment], requests: Sequence[Path], slices: Mapping[str, Index]
) -> list[Service]:
    """Each against the first. The last must return only these slices of the outputs."""
    trials = list(_trials(deployments, requests, slices))
    # By size, since the quickest would be those at which the first deployment was lucky.
    sizes = [request.stat().st_size for request in requests]
    smallest = list(compress(trials, sizes <= np.quantile(sizes, _SMALLEST_SHARE)))

    def latency_ratio(among: Sequence[_Trial], at: int) -> float:
        return sum(each.seconds[at] for each in among) / sum(each.seconds[0] for each in among)

    return [
        Service(
            latency_ratio(trials, at),
            latency_ratio(smallest, at),
            max(trial.errors[at] for trial in trials),
        )
        for at in range(len(deployments))
    ]


def save_with_external_data(model: Path, target: Path) -> None:
    import onnx  # Not above, where it would add to every server's idle memory.

    onnx.save_model(
        onnx.load(model),
        target,
        save_as_external_data=True,
        location=f"{target.stem}.weights",
        convert_attribute=True,
    )


def _idle_process_id() -> int:
    """To call this, a process must have imported this module, and so onnxruntime."""
    return os.getpid()


def _private_bytes(process: psutil.Process) -> int:
    """What is resident and backed by no file."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def _serve(deployment: Deployment, requests: Sequence[Path]) -> int:
    """Returns what it holds in the end, as a tiny model can be done between two polls."""
    server, cache = _Server(deployment), {}
    for request in [*requests] * _PASSES:
        cache = _cache_in(server.answer(cache | dict(np.load(request))))
    return _private_bytes(psutil.Process())


def _cache_in(reply: Tensors) -> Tensors:
    return {
        PAST + name.removeprefix(PRESENT): tensor
        for name, tensor in reply.items()
        if name.startswith(PRESENT)
    }


def _trials(
    deployments: Sequence[Deployment], requests: Sequence[Path], slices: Mapping[str, Index]
) -> Iterator[_Trial]:
    """All get the first one's cache, so that they answer the very same request."""
    servers, cache = [_Server(each, shares_cores=True) for each in deployments], {}
    for request in requests:
        feeds = cache | dict(np.load(request))
        runs = [partial(server.answer, feeds) for server in servers]
        expected = runs[0]()
        sliced = expected | {name: expected[name][index] for name, index in slices.items()}
        errors = [0.0, *(_error(run(), expected) for run in runs[1:-1]), _error(runs[-1](), sliced)]
        yield _Trial(_least_seconds(runs), errors)
        cache = _cache_in(expected)


def _least_seconds(runs: Sequence[partial[Tensors]]) -> list[float]:
    """A quick request is the noisiest, and gets the most rounds."""
    first = in_turns(runs, 1)
    rounds = min(max(_SECONDS_A_REQUEST // first[0].least_seconds, _FEWEST_ROUNDS), _MOST_ROUNDS)
    pairs = zip(first, in_turns(runs, int(rounds) - 1), strict=True)
    return [min(timing.least_seconds for timing in pair) for pair in pairs]


def _error(reply: Tensors, expected: Tensors) -> float:
    """The largest difference in any output, over that output's largest value."""

    def interface(tensors: Tensors) -> dict[str, object]:
        return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}

    if interface(reply) != interface(expected):
        return math.inf
    shares = [
        np.linalg.norm(np.ravel(reply[name] - tensor), np.inf) / (np.abs(tensor).max() or 1)
        for name, tensor in expected.items()
    ]
    return math.inf if np.isnan(shares).any() else float(max(shares))
