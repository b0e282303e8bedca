"""Runs a real job, in which a seeded pick of steps takes the place of the search.

The job still reads the file, sizes it, cuts it and saves it. It measures and verifies nothing.
"""

import math
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import lowtide
from lowtide.contract.results import Verification
from lowtide.graph.onnx.defaults import with_defaults
from lowtide.graph.onnx.files import save_model
from lowtide.passes.base import Constraints, Inapplicable
from lowtide.passes.chunk import Chunk, scope
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.chunk.region import WITH_SLIDING_WINDOW
from lowtide.passes.fuse import Fuse
from lowtide.passes.pin import Pin, Pinning, pin
from lowtide.passes.program import positions_of
from lowtide.passes.recompute import Recompute, Rematerialization
from lowtide.passes.release import Release, Releasing, release_obstacle
from lowtide.passes.simplify import Simplify
from lowtide.passes.size_guard import with_every_request_large
from lowtide.passes.split.cuts import TooFewPlaces
from lowtide.pipeline.onnx import driver
from lowtide.pipeline.onnx.reference import size_model
from lowtide.pipeline.onnx.transforms import split
from lowtide.runtime.ort import meters, session, wire
from lowtide.runtime.ort.child import Host
from lowtide.runtime.ort.failures import reported
from lowtide.solvers.effort import NEVER, Effort

_UNCHECKED = Verification(status="skipped", reason="The fuzzer judges the result.")
_POLICIES = 3


class _Written(Exception):
    """The job has saved its models. Only the plan and the report are left."""


def forced_job(path, sample, options, random):
    """The files to run in turn, and the names of the rewrites that went into them."""
    applied, files = set(), []

    def optimize_model(job, sent):
        reference = size_model(job, sent)
        picker = _Picker(random, job, driver._program(job, reference))
        model = picker.program.shipped
        stages = _stages(job, reference, model)
        paths = stages or [save_model(with_defaults(model, reference.trained), job.output)]
        files.extend(map(Path.read_bytes, paths))
        applied.update(picker.applied, ["stages"] if stages else [])
        raise _Written

    seams = (
        patch.object(driver, "optimize_model", optimize_model),
        patch.object(split, "_chained", lambda *_: _UNCHECKED),
        patch.object(session, "ChildProcess", partial(_InProcess, path.parent)),
        patch.object(meters, "slowness", lambda: 1.0),
        patch.object(scope, "_TINY_BYTES", 32),
    )
    with ExitStack() as stack, suppress(_Written):
        for seam in seams:
            stack.enter_context(seam)
        lowtide.optimize(path, path.parent / "out", inputs=sample, cache=False, **options)
    return files, applied


def _stages(job, reference, model):
    """The files of the rewritten model's own cut, if one is asked for and can be had."""
    try:
        cuts = split._cuts(job, reference, model) if job.options.stages > 1 else []
    except TooFewPlaces:
        return []
    stages = split._first_verified(job, reference, None, cuts)[1].stages if cuts else []
    return [job.output / each.file for each in stages]


class _Picker:
    """Applies some of the target's passes to a program, whether or not they save memory.

    `applied` names those that changed the model, and the rarer things that they wrote.
    """

    def __init__(self, random, job, start):
        self._random, self._options = random, job.options
        self.program, self.applied = start, set()
        disabled = {each.name for each in job.compiled.disabled}
        if self._options.target == "arena":
            steps = {"chunk": 0.3, "fuse": 1, "order": 1}
        else:
            steps = {"chunk": 0.95, "release": 0.4, "pin": 0.3}
        for name, share in {"simplify": 1, **steps}.items():
            if random.random() < share and name not in disabled:
                with suppress(Inapplicable):
                    getattr(self, f"_{name}")()

    def _take(self, program, name, **features):
        if program.code != self.program.code:
            self.applied.update([name], filter(features.get, features))
        self.program = program

    def _simplify(self):
        self._take(Simplify().apply(self.program, None).program, "simplify")

    def _chunk(self):
        """By the first of a few random policies that gives loops."""
        random, flat = self._random, self.program.sized.flat
        made = (flat.env.get(value) for node in flat.model.ir.graph for value in node.outputs)
        largest_bytes = max((info.nbytes for info in made if info), default=0)
        for attempt in range(_POLICIES):
            keep_bytes = largest_bytes // random.choice([1.1, 2, 3, 5, 13]) // (1 + attempt)
            chunk_bytes = min(keep_bytes * random.choice([0.5, 1, 2]), largest_bytes / 2.5)
            policy = Policy(
                int(keep_bytes),
                int(chunk_bytes) + 1,
                bridging=random.choice([2, math.inf]),
                most_halo=random.choice([0.3, 9]),
                slides=random.random() < 0.7 and not self._options.portable,
                repeats_products=attempt % 2 == 0,
                is_portable=self._options.portable,
            )
            form = random.random()
            chunked = Chunk().apply(self.program, Chunking(policy, form < 0.5, form < 0.2)).program
            if loops := chunked.loops.outline:
                slides = any(WITH_SLIDING_WINDOW in loop.along for loop in loops)
                self._take(chunked, "chunk", nested=any(it.depth for it in loops), slides=slides)
                return

    def _release(self):
        if not release_obstacle(self.program.model):
            hides_shapes = self._random.random() < 0.5
            forms = ["wrapped", "guarded", "bodies"] if self.program.loops else ["wrapped"]
            releasing = Releasing(forms[self._random.integers(len(forms))], hides_shapes)
            released = Release().apply(self.program, releasing).program
            is_guarded = with_every_request_large(released.shipped)
            self._take(released, "release", hidden=hides_shapes, guarded=is_guarded)

    def _fuse(self):
        constraints = Constraints(None, math.inf, Effort(), self._options, enabled=set())
        (proposal,) = Fuse().propose(self.program, constraints)
        fused = Fuse().apply(self.program, proposal.parameters).program
        self._take(fused, "fuse", edges=fused.recomputed_edges)

    def _order(self):
        program, recomputes = self._scheduled()
        self._take(program, "order", recompute=recomputes)

    def _pin(self):
        """With all of the optional control dependencies, or a random share of them."""
        random, (program, recomputes) = self._random, self._scheduled()
        whole = pin(program.model, program.sized.env, program.schedule, deadline=NEVER.within(0))
        if (share := random.choice([1, 1, 0.5, 0.2])) < 1:
            kept = tuple(at for at in whole.kept if random.random() < share)
            pinned = Pin().apply(program, Pinning(kept)).program
        else:
            pinned = program.rewritten(whole.model)
        self._take(pinned, "pin", recompute=recomputes)

    def _scheduled(self):
        graph = self.program.graph
        positions = positions_of(graph, _schedule(self._random, graph))
        scheduled = Recompute().apply(self.program, Rematerialization(positions)).program
        return scheduled, len(positions) > len(graph.nodes)


def _schedule(random, graph):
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
        sources = filter(None, map(makers.get, node.inputs))
        schedule += [each.name for each in sources if each.recompute and random.random() < 0.1]
        schedule.append(node.name)
    return tuple(schedule)


class _InProcess:
    """Answers as onnxruntime's child process does, for the runs that size values by their data."""

    def __init__(self, parent, timeout_seconds):
        self.folder = Path(mkdtemp(dir=parent))
        self._host = Host(self.folder)

    def ask(self, request, within=None, mapped=False, **arguments):
        arguments = wire.decode(wire.encode(arguments, self.folder), mapped=False)
        try:
            return getattr(self._host, request)(**arguments)
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise reported(type(error).__name__, str(error)) from None

    def private_peak(self):
        return nullcontext(lambda: 0)

    def close(self):
        pass
