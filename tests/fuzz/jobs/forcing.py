"""Runs a real job, in which a seeded pick takes the place of measuring, choosing and verifying.

The job still reads the file, sizes it, simplifies it, runs the passes, cuts it and saves it.
"""

import math
import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

from lowtide.passes.candidate import Candidate
from lowtide.passes.decisions import Chunking
from lowtide.pipeline.onnx.choice import Choice
from lowtide.pipeline.onnx.for_arena.fusing import fuse_kernels
from lowtide.pipeline.onnx.for_runtime.releasing import released
from lowtide.pipeline.onnx.goal import Goal

import lowtide
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.passes.chunk import candidates, scope
from lowtide.passes.chunk.cost import Estimate
from lowtide.passes.pin import pin
from lowtide.pipeline import optimizing
from lowtide.pipeline.onnx import chunking, stages
from lowtide.pipeline.onnx.verify import Verifier
from lowtide.runtime.ort import session
from lowtide.runtime.ort.child import Host
from lowtide.runtime.ort.failures import reported
from lowtide.solvers.deadline import NEVER

_NOT_RUN = session.Unsupported("The fuzzer judges the result.")
_POLICIES = 3
_ANY_COST = Estimate(1, 1, 1, 1, 1, 1, 1)


class _Written(Exception):
    """The job has saved its models. Only the plan and the report are left."""


def forced_job(path, sample, options, random):
    """The files to run in turn, and the names of the rewrites that went into them."""
    applied, files = set(), []

    def stop(context, outcome, graph):
        applied.update(context.passes.strategy().applied)
        names = [each.file for each in outcome.split.stages] if outcome.split else ["model.onnx"]
        files.extend((context.output / name).read_bytes() for name in names)
        raise _Written

    choose = partial(_picked, random, applied)
    seams = (
        patch.object(session, "ChildProcess", partial(_InProcess, path.parent)),
        patch.object(stages, "_profiler", lambda *_: _NOT_RUN),
        patch.object(Verifier, "against", _refuse),
        patch.dict(stages._CHOOSERS, dict.fromkeys(stages._CHOOSERS, choose)),
        patch.object(stages, "with_loops_opened", lambda *_: None),
        patch.object(candidates, "estimate", lambda *_: _ANY_COST),
        patch("lowtide.graph.onnx.files._fault", lambda _: None),
        patch.object(scope, "_TINY_BYTES", 32),
        patch.object(optimizing, "write_outcome", stop),
        patch.dict(os.environ, LOWTIDE_STRICT="1"),
    )
    with ExitStack() as stack:
        for seam in seams:
            stack.enter_context(seam)
        stack.enter_context(suppress(_Written))
        lowtide.optimize(path, path.parent / "out", inputs=sample, cache=False, **options)
    return files, applied


def _refuse(*_):
    """With no reference to run, the job compares no outputs."""
    raise _NOT_RUN


def _picked(random, applied, context, subject, baseline, budget):
    model = subject.model
    for_arena = context.options.target == "arena"
    if random.random() < (0.3 if for_arena else 0.95) and (
        found := _chunked(random, context, subject)
    ):
        (best,) = found
        model = best.model
        applied.add("chunk")
        applied.update(["nested"] if any(loop.depth for loop in best.outline) else [])
    if for_arena:
        if fused := fuse_kernels(context, subject, baseline, Goal(None, math.inf), model):
            model = fused.model
            applied.update(["edges"] if fused.edges else [])
        model = apply_schedule(model, _schedule(random, applied, subject.lowered(model)))
    else:
        if random.random() < 0.3:
            schedule = _schedule(random, applied, subject.lowered(model))
            deadline = NEVER.within(0) if random.random() < 0.7 else NEVER
            pinned = pin(model, subject.env_of(model), schedule, deadline=deadline)
            model = pinned.model
            applied.update(["pin"] if pinned.control_deps else [])
        if random.random() < 0.4 and (forms := released(context, subject, [Candidate(model, 0)])):
            model = forms[random.integers(len(forms))].shipped
            applied.add("release")
    return Choice(model, baseline.graph, baseline.plan, 0)


def _chunked(random, context, subject):
    """The first of a few random policies that gives loops, whether or not they lower the peak."""
    made = (subject.env.get(value) for node in subject.flat.ir.graph for value in node.outputs)
    largest_bytes = max((info.nbytes for info in made if info), default=0)

    def search(*arguments, **_):
        for attempt in range(_POLICIES):
            keep_bytes = largest_bytes // random.choice([1.1, 2, 3, 5, 13]) // (1 + attempt)
            chunk_bytes = min(keep_bytes * random.choice([0.5, 1, 2]), largest_bytes / 2.5)
            policy = {
                "keep_bytes": int(keep_bytes),
                "chunk_bytes": int(chunk_bytes) + 1,
                "bridging": random.choice([2, math.inf]),
                "most_halo": random.choice([0.3, 9]),
                "slides": bool(random.random() < 0.5),
            }
            found = candidates.candidate_of(*arguments, Chunking(policy, random.random() < 0.5))
            if found.loops:
                return [found]
        return []

    with patch.object(chunking, "find_candidates", search):
        return chunking.propose_chunks(context, subject)


def _schedule(random, applied, graph):
    """Any valid order, in which some values are computed again for a reader."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    needs = {
        node.name: {*node.after, *(makers[name].name for name in node.inputs if name in makers)}
        for node in graph.nodes
    }
    waiting, schedule = list(graph.nodes), []
    while waiting:
        ready = [node for node in waiting if needs[node.name].issubset(schedule)]
        waiting.remove(node := ready[random.integers(len(ready))])
        for maker in filter(None, map(makers.get, node.inputs)):
            if maker.recompute and random.random() < 0.1:
                schedule.append(maker.name)
                applied.add("recompute")
        schedule.append(node.name)
    return tuple(schedule)


class _InProcess:
    """Answers as onnxruntime's child process does, for the runs that size values by their data."""

    def __init__(self, parent, timeout_seconds):
        self.folder = Path(mkdtemp(dir=parent))
        self._host = Host(self.folder)

    def ask(self, request, within=None, **arguments):
        try:
            return getattr(self._host, request)(**arguments)
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise reported(type(error).__name__, str(error)) from None

    def require_running(self):
        pass

    def close(self):
        pass
