from threading import Event
from types import SimpleNamespace

from lowtide.pipeline import clock


def test_only_searching_uses_the_limit_and_what_is_left_carries_over(monkeypatch):
    now = SimpleNamespace(seconds=100.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    search_clock = clock.SearchClock(10, Event())
    with search_clock.search(share=0.5) as deadline:
        assert deadline.moment == 105
        now.seconds += 2
    now.seconds += 60
    with search_clock.search() as deadline:
        assert deadline.moment == now.seconds + 8
        now.seconds += 9
    assert search_clock.remaining_seconds == 0
