"""One try at one job: fill its folder, watch its process, and record how it ended."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from lowtide.contract.errors import LowtideError, Problem
from lowtide.contract.options import Options
from lowtide.contract.progress import Progress
from lowtide.store.backends import Backends
from lowtide.store.claims import Claim, Claims
from lowtide.store.errors import Unavailable
from lowtide.store.jobs import copy_artifacts
from lowtide.store.plans import Plans
from lowtide.store.sessions import Checkout, check_out
from lowtide.store.uploads import Uploads
from lowtide_workers.limits import Limits
from lowtide_workers.messages import KeepPlan, Message, Outcome, RecallPlan, Task
from lowtide_workers.periodic import periodically
from lowtide_workers.plans import keep, recalled
from lowtide_workers.process import Crashed, JobProcess

MOST_CRASHES = 3

_RENEW_SECONDS = 0.5
_WATCH_SECONDS = 0.2

log = logging.getLogger(__name__)


class Attempt:
    def __init__(
        self, backends: Backends, claim: Claim, process: JobProcess, stop: threading.Event
    ) -> None:
        self._backends = backends
        self._settings = backends.settings
        self._claims = Claims(backends)
        self._uploads = Uploads(backends, claim.tenant)
        self._claim = claim
        self._process = process
        self._output = process.folder / "output"
        self._checkout: Checkout | None = None
        self._stop = stop
        self._lost = threading.Event()

    def run(self) -> None:
        """If a backend is away, this raises Unavailable and the lease brings the job back."""
        with periodically(self._renew, _RENEW_SECONDS):
            try:
                self._process.send(self._task())
                self._record(self._watch())
            except Unavailable:
                raise
            except Crashed as crash:
                self._record(self._after(crash))
            except LowtideError as error:
                self._record(error.problem())
            except Exception as error:
                # Left to its lease, this job would bring down one worker after another.
                log.exception("Job %s met a fault in its worker", self._claim.job_id)
                detail = f"The worker failed with {type(error).__name__}. Its log has the cause."
                self._record(LowtideError(detail).problem())

    def _renew(self) -> None:
        if not self._claims.renew(self._claim):
            self._lost.set()

    def _task(self) -> Task:
        request, folder = self._claim.request, self._process.folder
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

    def _watch(self) -> Outcome | None:
        """None if the job is no longer this worker's to finish."""
        options = self._claim.request.options
        search_seconds = options.time_limit if isinstance(options, Options) else 0
        seconds = self._settings.job_seconds + search_seconds
        limits, started = Limits(self._settings.job_memory, seconds), time.monotonic()
        while not (self._lost.is_set() or self._stop.is_set()):
            message = self._process.receive(_WATCH_SECONDS)
            if isinstance(message, Outcome):
                return message
            self._serve(message)
            limits.enforce(self._process.resident_bytes(), time.monotonic() - started)
        return None

    def _serve(self, message: Message | None) -> None:
        plans = Plans(self._backends, self._claim.tenant)
        match message:
            case Progress():
                with suppress(Unavailable):
                    self._claims.report(self._claim, message)
            case RecallPlan():
                self._process.answer(recalled(plans, message))
            case KeepPlan():
                keep(plans, message)

    def _after(self, crash: Crashed) -> Problem | Crashed:
        if self._claim.crashes + 1 < MOST_CRASHES:
            return crash
        return Crashed(
            f"The job's process died {MOST_CRASHES} times, last with {crash}. Signal 9 usually "
            "means that the machine ran out of memory; for other causes, see the worker's log."
        ).problem()

    def _record(self, outcome: Outcome | Crashed | None) -> None:
        match outcome:
            case None:
                held, ending = self._claims.release(self._claim), "is queued again"
            case Crashed():
                held = self._claims.release(self._claim, crashed=True)
                ending = f"died with {outcome}, and is queued again"
            case Problem():
                held, ending = self._claims.fail(self._claim, outcome), f"failed: {outcome.title}"
            case _ if self._checkout is not None:
                held, ending = self._checkout.succeed(outcome, _files(self._output)), "succeeded"
            case _:
                held = self._claims.succeed(self._claim, outcome, _files(self._output))
                ending = "succeeded"
        log.info("Job %s %s", self._claim.job_id, ending if held else "was canceled or taken over")


def _files(folder: Path) -> list[Path]:
    """Links are left out: the worker can read files that the job must not hand out."""
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.is_symlink())
