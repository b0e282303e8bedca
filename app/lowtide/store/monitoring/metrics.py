"""What the service counts, and how each event adds to it. No label comes from a user's text."""

from dataclasses import dataclass

from lowtide.contract.errors import Problem
from lowtide.contract.jobs import JobResult
from lowtide.contract.results import Result
from lowtide.store.monitoring.tallies import Series, Tallies

SUM = "sum"


@dataclass(frozen=True)
class Counter:
    name: str
    meaning: str
    labels: tuple[str, ...]
    expected: tuple[str, ...] = ()
    """Values of a lone label that are reported even at zero, so a first event shows as a rise."""

    def add(self, tallies: Tallies, *labels: str, amount: int = 1) -> None:
        tallies.add(Series(self.name, labels), amount)


@dataclass(frozen=True)
class Histogram:
    """Its tallies have a second label: SUM, or the one bucket that an observation fell in."""

    name: str
    meaning: str
    label: str
    buckets: tuple[str, ...]

    def observe(self, tallies: Tallies, label: str, seconds: float) -> None:
        bucket = next(bound for bound in self.buckets if seconds <= float(bound))
        tallies.add(Series(self.name, (label, bucket)), 1)
        tallies.add(Series(self.name, (label, SUM)), seconds)


REQUESTS = Counter("lowtide_requests", "HTTP requests answered.", ("operation", "status"))
JOBS_FINISHED = Counter(
    "lowtide_jobs_finished",
    "Jobs that have ended, cache hits included.",
    ("status",),
    ("succeeded", "failed", "canceled"),
)
FAILURES = Counter(
    "lowtide_job_failures",
    "Jobs that failed, by their problem's type.",
    ("reason",),
    ("bad-input", "crashed", "internal-error", "memory-limit", "time-limit"),
)
RETRIES = Counter(
    "lowtide_job_retries",
    "Attempts that were cut short, and whose job was queued again.",
    ("reason",),
    ("crashed", "lost-worker"),
)
CACHE_HITS = Counter(
    "lowtide_cache_hits",
    "Jobs that took an earlier job's result, or followed its plan.",
    ("cache",),
    ("result", "plan"),
)
REQUEST_SECONDS = Histogram(
    "lowtide_request_seconds",
    "Time to the end of a reply, any wait for a job included.",
    "operation",
    ("0.005", "0.025", "0.1", "0.5", "2.5", "10.0", "60.0", "+Inf"),
)
STAGE_SECONDS = Histogram(
    "lowtide_stage_seconds",
    "Time in each stage of an optimize job that succeeded.",
    "stage",
    ("0.01", "0.1", "0.5", "2.5", "10.0", "30.0", "120.0", "600.0", "+Inf"),
)

COUNTERS = (REQUESTS, JOBS_FINISHED, FAILURES, RETRIES, CACHE_HITS)
HISTOGRAMS = (REQUEST_SECONDS, STAGE_SECONDS)


def count_success(tallies: Tallies, document: JobResult) -> None:
    JOBS_FINISHED.add(tallies, "succeeded")
    if isinstance(document, Result):
        CACHE_HITS.add(tallies, "plan", amount=document.plan_reused)
        for stage in document.stages:
            STAGE_SECONDS.observe(tallies, stage.name, stage.seconds)
    tallies.flush()  # Whoever waited for the job may look at once.


def count_cache_hits(tallies: Tallies, jobs: int = 1) -> None:
    JOBS_FINISHED.add(tallies, "succeeded", amount=jobs)
    CACHE_HITS.add(tallies, "result", amount=jobs)


def count_failure(tallies: Tallies, problem: Problem) -> None:
    JOBS_FINISHED.add(tallies, "failed")
    FAILURES.add(tallies, problem.type.rpartition(":")[2])
    tallies.flush()
