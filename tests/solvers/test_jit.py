import os
import subprocess
import sys
from pathlib import Path

import pytest

# Prints how many solvers were compiled by warming up, then how many more by real work.
SCRIPT = """
import gc
from numba.core.dispatcher import Dispatcher
from lowtide.graph.lifetimes import buffers_of
from lowtide.passes import order, pack, recompute
from lowtide.pipeline import warm
from lowtide.solvers.effort import Effort
from tests.graph.examples import training_chain

def compiled():
    every = (f for f in gc.get_objects() if type(f).__base__ is Dispatcher)
    ours = (f for f in every if "lowtide" in f.__module__)
    return sum(sum(f.stats.cache_misses.values()) for f in ours)

warm.warm_up()
by_warming = compiled()
graph, limits = training_chain(9), dict(budget_bytes=None, effort=Effort(iterations=1000))
found = recompute.search_schedule(graph, order.best_order(graph), max_overhead=1, **limits)
pack.pack(buffers_of(graph, found.schedule), alignment=64, **limits)
print(by_warming, compiled() - by_warming)
"""


@pytest.mark.slow
def test_warming_up_compiles_everything_once_into_the_user_cache(tmp_path):
    env = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    env.pop("NUMBA_CACHE_DIR", None)

    def run():
        command, root = [sys.executable, "-c", SCRIPT], Path(__file__).parents[2]
        return [int(n) for n in subprocess.check_output(command, env=env, cwd=root).split()]

    by_warming, by_work = run()
    assert by_warming > 0
    assert by_work == 0
    assert list(tmp_path.glob("**/lowtide/solvers-*/**/*.nbi"))
    assert run() == [0, 0]
