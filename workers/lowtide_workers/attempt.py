"""One try at one job: fill its folder, watch its process, and record how it ended."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lowtide.contract.errors import LowtideError, OutOfMemory, Problem
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.files.folder import MANIFEST
from lowtide.files.staging import filled_the_disk
from lowtide.store.backends import Backends
from lowtide.store.caches.plans import Plans
from lowtide.store.errors import Unavailable
from lowtide.store.jobs import copy_artifacts
from lowtide.store.periodic import periodically
from lowtide.store.queue.claims import Claim, Claims
from lowtide.store.sessions import Checkout, check_out
from lowtide.store.uploads import Uploads
from lowtide_workers.folders import DiskFull, has_room
from lowtide_workers.limits import Limits, OutOfTime
from lowtide_workers.messages import (
    KeepPlan,
    Message,
    Outcome,
    RecallPlan,
    Task,
    keep_plan,
    recall_plan,
)
from lowtide_workers.process import Crashed, JobProcess, Orphaned

MOST_CRASHES = 3
GUEST_SECONDS = 30.0

_RENEW_SECONDS = 0.5
_WATCH_SECONDS = 0.2
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 4.0
_PATIENCE_SECONDS = 900.0
"""After this long the fault may be this worker's alone, and another should have the job."""
_PAST_A_LIMIT = {limit("").problem().type for limit in (OutOfMemory, OutOfTime)}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Requeue:
    """The job goes back to the queue."""

    reason: str
    crashed: bool = False


class Attempt:
    """With a `host`, the job runs beside that one, briefly and in the memory that it leaves."""

    def __init__(
        self,
        backends: Backends,
        claim: Claim,
        process: JobProcess,
        give_up: threading.Event,
        host: JobProcess | None = None,
    ) -> None:
        self._backends = backends
        self._settings = backends.settings
        self._claims = Claims(backends)
        self._uploads = Uploads(backends, claim.tenant)
        self._claim = claim
        self._process = process
        self._host = host
        self._output = process.folder.path / "output"
        self._checkout: Checkout | None = None
        self._give_up = give_up
        self._lost = threading.Event()

    def run(self) -> None:
        """Raises Unavailable if a backend keeps it from the job, which is then queued again."""
        with periodically(self._renew, _RENEW_SECONDS):
            try:
                self._record_when_possible(self._ending())
            except Unavailable:
                with suppress(Unavailable):  # Or else its lease runs out.
                    self._record(_Requeue("met an outage"))
                raise
            except Exception as error:
                # Left to its lease, this job would bring down one worker after another.
                log.exception("Job %s met a fault in its worker", self._claim.job_id)
                detail = f"The worker failed with {type(error).__name__}. Its log has the cause."
                self._record(LowtideError(detail).problem())

    def _ending(self) -> Outcome | _Requeue:
        try:
            self._process.start(self._task(), self._limits())
            outcome = self._watch()
        except Orphaned:
            return _Requeue("lost the process that started it")
        except Crashed as crash:
            return self._count_crash(f"died with {crash}", _died_too_often(crash))
        except (LowtideError, OSError) as error:
            if filled_the_disk(error):
                return self._out_of_disk()
            if isinstance(error, Unavailable | OSError):
                raise
            return error.problem()
        if self._host and isinstance(outcome, Problem) and outcome.type in _PAST_A_LIMIT:
            return _Requeue("needs a worker to itself")
        return self._out_of_disk() if outcome == DiskFull().problem() else outcome

    def _renew(self) -> None:
        if not self._claims.renew(self._claim):
            self._lost.set()

    def _task(self) -> Task:
        request, folder = self._claim.request, self._process.folder.path
        graph, inputs, options = self._graph(folder / "graph"), None, request.options
        if request.inputs_id is not None:
            inputs = self._uploads.copy_into(folder / "inputs", "tensors", request.inputs_id)
        self._output.mkdir()
        if isinstance(options, Options) and options.cores is None:
            options = options.model_copy(update={"cores": self._settings.worker_cores})
        return Task(
            type=request.type,
            graph=graph,
            inputs=inputs,
            output=self._output,
            options=options,
            in_session=self._checkout is not None,
        )

    def _graph(self, folder: Path) -> Path:
        request = self._claim.request
        self._checkout = check_out(self._backends, self._claim, folder)
        if self._checkout is not None:
            return folder
        if request.source_job_id is not None:
            return copy_artifacts(self._backends, self._claim.tenant, request.source_job_id, folder)
        return self._uploads.copy_into(folder, "graph", request.graph_id or "")

    def _limits(self) -> Limits:
        options = self._claim.request.options
        search_seconds = options.time_limit if isinstance(options, Options) else 0
        seconds = self._settings.job_seconds + search_seconds
        return Limits(
            memory_bytes=self._settings.job_memory,
            seconds=min(seconds, GUEST_SECONDS) if self._host else seconds,
            host_pid=self._host.pid if self._host else None,
        )

    def _watch(self) -> Outcome | _Requeue:
        while not (self._lost.is_set() or self._give_up.is_set()):
            message = self._process.receive(_WATCH_SECONDS)
            if isinstance(message, Outcome):
                return message
            self._serve(message)
        return _Requeue("was stopped with its worker")

    def _serve(self, message: Message | None) -> None:
        plans = Plans(self._backends, self._claim.tenant)
        match message:
            case Progress():
                with suppress(Unavailable):
                    self._claims.report(self._claim, message)
            case RecallPlan():
                self._process.answer(recall_plan(plans, message))
            case KeepPlan():
                keep_plan(plans, message)

    def _out_of_disk(self) -> Problem | _Requeue:
        """The job is to blame only if there is room without it."""
        self._process.folder.remove()
        if has_room():
            return self._count_crash("filled its worker's disk", DiskFull())
        return _Requeue("found its worker's disk full")

    def _count_crash(self, reason: str, last_error: LowtideError) -> Problem | _Requeue:
        if self._claim.crashes + 1 < MOST_CRASHES:
            return _Requeue(reason, crashed=True)
        return last_error.problem()

    def _record_when_possible(self, outcome: Outcome | _Requeue) -> None:
        """What the job has made waits in its folder for the database and the blob store."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS
        while True:
            try:
                self._renew()  # No artifacts are stored for a result that can't be recorded.
                if self._lost.is_set():
                    return log.info("Job %s was canceled or taken over", self._claim.job_id)
                return self._record(outcome)
            except Unavailable as error:
                log.warning("Job %s waits to record its end. %s", self._claim.job_id, error)
                if self._give_up.wait(pause) or time.monotonic() > deadline:
                    raise
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _record(self, outcome: Outcome | _Requeue) -> None:
        match outcome:
            case _Requeue(reason, crashed):
                held = self._claims.release(self._claim, crashed=crashed)
                ending = f"{reason}, and is queued again"
            case Problem():
                held, ending = self._claims.fail(self._claim, outcome), f"failed: {outcome.title}"
            case _ if self._checkout is not None:
                held, ending = self._checkout.succeed(outcome, _files(self._output)), "succeeded"
            case _:
                held = self._claims.succeed(self._claim, outcome, _files(self._output))
                ending = "succeeded"
        log.info("Job %s %s", self._claim.job_id, ending if held else "was canceled or taken over")


def _died_too_often(last: Crashed) -> Crashed:
    return Crashed(
        f"The job's process died {MOST_CRASHES} times, last with {last}. Signal 9 usually "
        "means that the machine ran out of memory; for other causes, see the worker's log."
    )


def _files(folder: Path) -> list[Path]:
    """Links are left out: the worker can read files that the job must not hand out."""
    files = (path for path in folder.iterdir() if path.is_file() and not path.is_symlink())
    return sorted(path for path in files if path.name != MANIFEST)
