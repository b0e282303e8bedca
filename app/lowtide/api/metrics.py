"""/metrics, for Prometheus. All of it is read from the database, so any API process will do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import generate_latest

from lowtide.api.dependencies import OpenBackends
from lowtide.api.gate import METRICS_PATH
from lowtide.api.problems import problems
from lowtide.store.errors import Forbidden, Unauthorized, Unavailable
from lowtide.store.monitoring.census import Census, take_census
from lowtide.store.monitoring.metrics import COUNTERS, HISTOGRAMS, SUM, Counter, Histogram
from lowtide.store.monitoring.tallies import Series

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

router = APIRouter(tags=["health"], responses=problems(Unauthorized, Forbidden, Unavailable))

_GAUGES = {
    "queued": ("lowtide_queue_depth", "Jobs that wait for a worker."),
    "oldest_seconds": ("lowtide_queue_age_seconds", "Since the oldest queued job was submitted."),
    "running": ("lowtide_jobs_running", "Jobs that a worker holds."),
    "workers": ("lowtide_workers", "Workers with a fresh heartbeat."),
}


@router.get(METRICS_PATH, response_class=PlainTextResponse)
def metrics(backends: OpenBackends) -> PlainTextResponse:
    """Figures for the whole service, in Prometheus's text format. It takes an operator's key."""
    reading = _Reading(take_census(backends.database), backends.tallies.totals())
    return PlainTextResponse(generate_latest(reading), media_type=_TEXT_FORMAT)


@dataclass(frozen=True)
class _Reading:
    census: Sequence[Census]
    totals: Mapping[Series, float]

    def collect(self) -> Iterator[Metric]:
        yield from map(self._gauge, _GAUGES)
        yield from map(self._counter, COUNTERS)
        yield from map(self._histogram, HISTOGRAMS)

    def _gauge(self, field: str) -> Metric:
        family = GaugeMetricFamily(*_GAUGES[field], labels=["device"])
        for census in self.census:
            family.add_metric([census.device], getattr(census, field))
        return family

    def _counter(self, counter: Counter) -> Metric:
        family = CounterMetricFamily(counter.name, counter.meaning, labels=counter.labels)
        totals = {(label,): 0.0 for label in counter.expected} | self._named(counter.name)
        for labels, total in sorted(totals.items()):
            family.add_metric(labels, total)
        return family

    def _histogram(self, histogram: Histogram) -> Metric:
        family = HistogramMetricFamily(histogram.name, histogram.meaning, labels=[histogram.label])
        totals = self._named(histogram.name)
        for label in sorted({label for label, _ in totals}):
            counts = accumulate(totals.get((label, bucket), 0.0) for bucket in histogram.buckets)
            buckets = list(zip(histogram.buckets, counts, strict=True))
            family.add_metric([label], buckets, totals.get((label, SUM), 0.0))
        return family

    def _named(self, name: str) -> dict[tuple[str, ...], float]:
        return {key.labels: total for key, total in self.totals.items() if key.name == name}
