"""Every suite, in the page's order."""

from typing import Any

from benchmarks.suite import Suite
from benchmarks.suites.estimates import ESTIMATES
from benchmarks.suites.executor import EXECUTOR
from benchmarks.suites.models import MODELS
from benchmarks.suites.packing import PACKING, PACKING_PEERS
from benchmarks.suites.peers import PEERS
from benchmarks.suites.plan_cache import PLAN_CACHE
from benchmarks.suites.recompute import RECOMPUTE
from benchmarks.suites.scaling import SCALING
from benchmarks.suites.served import SERVED
from benchmarks.suites.service import SERVICE
from benchmarks.suites.training import TRAINING

SUITES: dict[str, Suite[Any]] = {
    suite.name: suite
    for suite in (
        *(SERVED, MODELS, ESTIMATES, PEERS, TRAINING, RECOMPUTE, PACKING, PACKING_PEERS),
        *(EXECUTOR, PLAN_CACHE, SCALING, SERVICE),
    )
}
