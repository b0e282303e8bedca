"""Each tenant's request rate, counted in this process alone so that it costs no round trip."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from lowtide.contract.wording import counted
from lowtide.store.errors import OverLimit


@dataclass(frozen=True)
class _Bucket:
    tokens: float
    counted_at: float


class RateLimiter:
    """A token bucket for each tenant, which holds one second's worth. For one thread only."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._clock = clock
        self._buckets: dict[str, _Bucket] = {}

    def admit(self, tenant: str) -> None:
        moment, rate = self._clock(), self._per_second
        last = self._buckets.get(tenant) or _Bucket(rate, moment)
        tokens = min(rate, last.tokens + (moment - last.counted_at) * rate)
        if tokens < 1:
            raise OverLimit(
                f"You have passed the limit of {counted(rate, 'request')} a second. Slow down, or "
                "have the service's operator raise LOWTIDE_MAX_REQUEST_RATE."
            )
        self._buckets[tenant] = _Bucket(tokens - 1, moment)
