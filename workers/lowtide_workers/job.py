"""The program that runs one job: warm up, read a task, run the engine, answer and exit.

This process is the only one of the service that loads the engine.
"""

import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from lowtide.contract.errors import LowtideError
from lowtide.contract.jobs import JOB_TYPES
from lowtide.contract.version import VERSION
from lowtide.pipeline import warm_up
from lowtide_workers.limits import OutOfMemory
from lowtide_workers.messages import Message, Outcome, Task, Warm
from lowtide_workers.plans import RelayedPlans
from lowtide_workers.tasks import Link


def main() -> None:
    # Whatever a library prints must not land among the messages.
    channel = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)

    def send(message: Message) -> None:
        channel.write(message.model_dump_json() + "\n")

    _die_first_when_memory_runs_out()
    # The pipeline would load its ONNX half on first use, in the job's own time.
    import_module("lowtide.pipeline.onnx")
    warm_up()
    send(Warm(engine_version=VERSION))
    if line := sys.stdin.buffer.readline():
        link = Link(send, RelayedPlans(send, sys.stdin.buffer.readline))
        send(_outcome(Task.model_validate_json(line), link))


def _outcome(task: Task, link: Link) -> Outcome:
    try:
        outcome: Outcome = resolve_name(JOB_TYPES[task.type].function)(task, link)
        return outcome
    except LowtideError as error:
        return error.problem()
    except MemoryError:
        return OutOfMemory(
            "The job asked for more memory than its worker's machine has. "
            "Use smaller sizes, or a larger machine."
        ).problem()
    except Exception as error:
        traceback.print_exc()
        return LowtideError(
            f"lowtide failed on this graph with {error!r:.500}. This is a fault in lowtide: "
            "please report it, with the traceback from the worker's log."
        ).problem()


def _die_first_when_memory_runs_out() -> None:
    """On Linux, have the kernel kill this job rather than the service around it."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main()
