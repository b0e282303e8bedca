"""Follows a job to its end, through dropped connections and restarts of the server.

It listens to the event stream. Whenever that stops, for any reason, a plain read of the job says
whether to go on, so a proxy that can't carry the stream costs only the progress.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from time import monotonic, sleep

import httpx
from httpx_sse import EventSource
from pydantic import ValidationError

from lowtide.client.connection import PATIENCE_SECONDS, TRANSIENT_STATUSES, Connection
from lowtide.client.errors import ServiceError
from lowtide.client.jobs import Job, route_of
from lowtide.contract.progress import OnProgress, Progress

_MOST_SILENCE_SECONDS = 45.0  # Three of the server's keep-alive comments.
_LEAST_SILENCE_SECONDS = 0.25
_PAUSE_SECONDS = 0.25
_MODELS: dict[str, type[Job | Progress]] = {"status": Job, "progress": Progress}


@dataclass
class Follower:
    connection: Connection
    on_progress: OnProgress | None
    deadline: float
    """On the monotonic clock."""
    last_event_id: str = "0"
    pause_seconds: float = _PAUSE_SECONDS
    """Before the next stream. A server that has too many waiters asks for longer."""

    def final(self, given: Job | str) -> Job:
        """The job once it has ended in any way, or TimeoutError."""
        job = self._read(given) if isinstance(given, str) else given
        while not job.finished:
            if ended := self._listen(job):
                return ended
            if (job := self._read(job)).finished:
                self._listen(job)  # For the progress that was missed.
            elif self._left_seconds() <= 0:
                raise _late(job)
            else:
                sleep(max(0, min(self.pause_seconds, self._left_seconds())))
        return job

    def _read(self, job: Job | str) -> Job:
        patience_seconds = min(PATIENCE_SECONDS, self._left_seconds())
        try:
            return self.connection.ask(
                Job,
                "GET",
                route_of(job),
                patience_seconds=patience_seconds,
                timeout=max(1, patience_seconds),
                on_progress=self.on_progress,
            )
        except ServiceError as error:
            cut_short = patience_seconds < PATIENCE_SECONDS and isinstance(job, Job)
            if cut_short and error.problem().status in TRANSIENT_STATUSES:
                raise _late(job) from error
            raise

    def _listen(self, job: Job) -> Job | None:
        with closing(self._stream(job)) as events:
            for event in events:
                if isinstance(event, Job) and event.finished:
                    return event
                if isinstance(event, Progress) and self.on_progress:
                    self.on_progress(event)
        return None

    def _stream(self, job: Job) -> Generator[Job | Progress, None, None]:
        """Until the stream stops, or one more silence could pass the deadline."""
        silence_seconds = max(
            _LEAST_SILENCE_SECONDS, min(_MOST_SILENCE_SECONDS, self._left_seconds() / 2)
        )
        headers = {"Accept": "text/event-stream", "Last-Event-ID": self.last_event_id}
        route = f"{route_of(job)}/events"

        def while_in_time(chunks: Iterator[bytes]) -> Iterator[bytes]:
            """Keep-alive comments are no events, so the deadline is checked below the parser."""
            for chunk in chunks:
                yield chunk
                if not job.finished and self._left_seconds() < silence_seconds:
                    return

        with (
            suppress(httpx.RequestError, ValidationError),
            self.connection.stream(route, headers=headers, timeout=silence_seconds) as reply,
        ):
            asked = reply.headers.get("retry-after", "")
            asked_seconds = min(int(asked), PATIENCE_SECONDS) if asked.isdecimal() else 0
            self.pause_seconds = max(_PAUSE_SECONDS, asked_seconds)
            body = while_in_time(reply.iter_raw())
            timed = httpx.Response(reply.status_code, headers=reply.headers, content=body)
            for event in EventSource(timed).iter_sse():
                if model := _MODELS.get(event.event):
                    self.last_event_id = event.id or self.last_event_id
                    yield model.model_validate_json(event.data)

    def _left_seconds(self) -> float:
        return self.deadline - monotonic()


def _late(job: Job | str) -> TimeoutError:
    job_id = job if isinstance(job, str) else job.id
    return TimeoutError(f"Job {job_id} has not ended in the time given. Wait again, or cancel it.")
