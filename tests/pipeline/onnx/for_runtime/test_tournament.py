"""The tournament's choices, with a profiler whose figures are set by the test."""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from lowtide.passes.candidate import Candidate
from lowtide.pipeline.onnx.for_runtime.tournament import Tournament
from lowtide.pipeline.onnx.goal import Goal
from lowtide.pipeline.onnx.verify import Case, Verifier
from lowtide.runtime.ort.latency import Ratio
from lowtide.runtime.ort.session import Footprint
from lowtide.solvers.deadline import NEVER

MIB = 1 << 20


class Table:
    footprint = Footprint(0, 100 * MIB, 0, 1.0)
    open = staticmethod(nullcontext)

    def try_out(self, model):
        return Footprint(0, int(model.mib * MIB), 0, 1.0), model.lucky or model.latency

    def small_latency(self, model):
        return model.small

    def latency(self, model, threshold):
        return Ratio(*[model.latency] * 3)


class Model(SimpleNamespace):
    """It stands for its own session too."""

    output_names = ("y",)

    def run(self, feeds, within):
        return [np.array(self.wrong)]


def rewrite(mib, latency=1.0, *, overhead=0.0, lucky=None, small=1.0, wrong=False, loops=1):
    model = Model(mib=mib, latency=latency, lucky=lucky, small=small, wrong=wrong)
    return Candidate(model, int(mib * MIB), overhead, outline=(None,) * loops)


def winner(*candidates, budget_mib=None, max_overhead=0.1):
    context = SimpleNamespace(report=lambda _: None, warn=lambda _: None)
    goal = Goal(budget_mib and budget_mib * MIB, max_overhead)
    verifier = Verifier([Case("the sample", {}, {"y": np.array(False)})], 1e-4)
    tournament = Tournament(context, Table(), verifier, goal, rewrite(100))
    best = tournament.run(list(candidates), deadline=NEVER)
    return None if best is tournament.reference else best.candidate


def test_the_least_memory_within_the_overhead_wins():
    slow, good = rewrite(10, 1.6, overhead=0.1), rewrite(30, 1.05, overhead=0.0)
    assert winner(slow, good, rewrite(60)) is good


def test_a_gain_within_the_noise_leaves_the_reference():
    assert winner(rewrite(98.5)) is None


def test_one_lucky_timing_does_not_win():
    honest = rewrite(40)
    assert winner(rewrite(10, 1.3, lucky=0.9), honest) is honest


def test_a_wrong_leader_gives_way_to_the_next():
    right = rewrite(40)
    assert winner(rewrite(10, wrong=True), right) is right


def test_a_budget_gets_the_fastest_that_fits():
    fits = rewrite(45, 1.1, overhead=0.1)
    others = rewrite(10, 1.5, overhead=0.5), rewrite(70)
    assert winner(*others, fits, budget_mib=50, max_overhead=math.inf) is fits


def test_small_inputs_are_slowed_only_for_far_less_memory():
    light = rewrite(40)
    assert winner(rewrite(20, small=2.0, loops=12), light) is light
    heavy = rewrite(5, small=2.0, loops=12)
    assert winner(heavy, light) is heavy


def test_a_rewrite_that_slows_small_inputs_for_little_is_never_run_at_full_size(monkeypatch):
    tried, try_out = [], Table.try_out
    monkeypatch.setattr(Table, "try_out", lambda *given: tried.append(given[1]) or try_out(*given))
    light = rewrite(40)
    assert winner(rewrite(20, small=2.0, loops=12), light) is light
    assert tried == [light.model]
