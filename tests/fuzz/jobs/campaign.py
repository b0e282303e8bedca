"""Tries seeds one after another, and counts what becomes of them."""

import gc
import multiprocessing
import signal
import traceback
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from tests.fuzz.jobs.forcing import forced_job
from tests.fuzz.jobs.models import draw_model
from tests.fuzz.jobs.oracle import Runners, invalidity, judge

_FEEDS = 12
_MOST_SECONDS = 120
_PARTIES = ("original", "job", "delivered")

_running = None
"""In a worker, which of the parties is running. The parent reads it after a crash."""


@dataclass
class Trial:
    seed: int
    applied: set = field(default_factory=set)
    verdicts: Counter = field(default_factory=Counter)
    fault: str | None = None

    def __str__(self):
        return f"seed {self.seed} [{' '.join(sorted(self.applied))}]: {self.fault}"


@dataclass
class Counts:
    generated: int = 0
    rewritten: int = 0
    passes: Counter = field(default_factory=Counter)
    verdicts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)

    def add(self, trial):
        self.generated += 1
        self.rewritten += bool(trial.applied - {"freeze"})
        self.passes.update(trial.applied)
        self.verdicts += trial.verdicts
        self.failures += [trial] if trial.fault else []

    def __str__(self):
        seen = self.verdicts
        passes = ", ".join(f"{name} {count}" for name, count in self.passes.most_common())
        return (
            f"generated: {self.generated}\n"
            f"rewritten: {self.rewritten} ({passes})\n"
            f"comparisons: {seen['same'] + seen['optimizer'] + seen['wrong']}, of which "
            f"{seen['optimizer']} unoptimized because onnxruntime's optimizer breaks the original\n"
            f"skipped: {seen['refused']} feeds that the original refuses, {seen['unstable']} where "
            f"it is unstable, and {seen['crashed']} models on which it crashes onnxruntime\n"
            f"stopped: {seen['contrary']} feeds that give one named axis two sizes\n"
            f"failed jobs: {seen['failed']}\n"
            f"wrong: {seen['wrong']}"
        )


def trials(seeds, **settings):
    """Each seed's, from a worker process. A crash of onnxruntime costs only that seed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    running, waiting = context.RawValue("i"), list(seeds)
    while waiting:
        with ProcessPoolExecutor(1, context, _start_worker, [running]) as worker:
            try:
                while waiting:
                    yield worker.submit(_timed_trial, seed := waiting.pop(0), **settings).result()
            except BrokenProcessPool:
                yield _crashed(seed, _PARTIES[running.value])


def trial_of(seed, disable=(), keep=None):
    """`keep` is a folder for the model, its sample, the delivered files and failing feeds."""
    _blame("original")
    draft, original = draw_model(seed)
    trial, random, sample = Trial(seed), np.random.default_rng([seed, 1]), draft.sample()
    options = _options(random, sample, disable)
    if keep:
        _keep(keep / str(seed), model=original.proto.SerializeToString(), sample=sample)
    _blame("job")
    try:
        files, trial.applied = _job(original.proto, sample, options, random)
    except Exception:
        trial.verdicts["failed"], trial.fault = 1, f"{options} {traceback.format_exc(limit=-4)}"
        return trial
    trial.applied |= {"freeze"} if options["freeze_shapes"] and draft.dynamic else set()
    if keep:
        _keep(keep / str(seed), **{f"delivered{at}": each for at, each in enumerate(files)})
    if fault := invalidity(original, files):
        trial.verdicts["wrong"], trial.fault = 1, fault
        return trial
    delivered = Runners(files)
    for feeds in _feeds(draft, options, random):
        verdict, fault = judge(original, delivered, feeds, _blame)
        trial.verdicts[verdict] += 1
        if fault:
            shapes = {name: list(array.shape) for name, array in feeds.items()}
            trial.fault = f"{fault} Fed {shapes}."
            if keep:
                _keep(keep / str(seed), feeds=feeds)
            break
    return trial


def _options(random, sample, disable):
    settings = [name for name in sample if name.startswith("setting")]
    return {
        "target": "arena" if random.random() < 0.2 else "onnxruntime",
        "freeze_shapes": random.random() < 0.1,
        "stages": int(random.integers(2, 4)) if random.random() < 0.12 else 1,
        "constants": dict.fromkeys(settings[:1] if random.random() < 0.1 else []),
        "disable": [*disable, *(["simplify"] if random.random() < 0.15 else [])],
    }


def _job(proto, sample, options, random):
    with TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder, "drawn.onnx"))
        return forced_job(path, sample, options, random)


def _feeds(draft, options, random):
    """The sample, and others that keep to what the options promised."""
    yield (sample := draft.sample())
    for _ in range(_FEEDS):
        feeds = draft.other_feeds(random) | {name: sample[name] for name in options["constants"]}
        if options["freeze_shapes"]:
            feeds |= {name: it for name, it in sample.items() if feeds[name].shape != it.shape}
        yield feeds


def _keep(folder, **contents):
    folder.mkdir(parents=True, exist_ok=True)
    for stem, content in contents.items():
        if isinstance(content, bytes):
            (folder / f"{stem}.onnx").write_bytes(content)
        else:
            np.savez(folder / f"{stem}.npz", **content)


def _start_worker(running):
    global _running
    _running = running
    gc.freeze()
    gc.set_threshold(50_000)


def _timed_trial(seed, **settings):
    signal.alarm(_MOST_SECONDS)
    try:
        return trial_of(seed, **settings)
    except Exception:
        return Trial(seed, verdicts=Counter(failed=1), fault=traceback.format_exc(limit=-4))


def _blame(party):
    if _running is not None:
        _running.value = _PARTIES.index(party)


def _crashed(seed, party):
    if party == "original":
        return Trial(seed, verdicts=Counter(crashed=1))
    verdict, what = ("failed", "job") if party == "job" else ("wrong", "delivered model")
    return Trial(seed, verdicts=Counter([verdict]), fault=f"The {what} crashes or does not end.")
