"""The commands that run the engine in this process."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from lowtide.cli import flags
from lowtide.cli.exits import Status, problem_of


def optimize(
    graph: flags.Graph,
    output: flags.Output = None,
    inputs: flags.Inputs = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    freeze_shapes: flags.FreezeShapes = False,
    constants: flags.Constants = None,
    gradient: flags.Gradient = None,
    gradient_weights: flags.GradientWeights = None,
    learning_rate: flags.LearningRate = None,
    precision: flags.Precision = None,
    accumulate: flags.Accumulate = None,
    stages: flags.Stages = None,
    budget: flags.Budget = None,
    max_overhead: flags.MaxOverhead = None,
    time_limit: flags.TimeLimit = None,
    target: flags.Target = None,
    enable: flags.Enable = None,
    disable: flags.Disable = None,
    strategy: flags.Strategy = None,
    dry_run: flags.DryRun = False,
    dump: flags.Dump = False,
    no_cache: flags.NoCache = False,
    lifetime_threshold: flags.LifetimeThreshold = None,
    local_peak_threshold: flags.LocalPeakThreshold = None,
    alignment: flags.Alignment = None,
    threads: flags.Threads = None,
    cores: flags.Cores = None,
    seed: flags.Seed = None,
    iterations: flags.Iterations = None,
    as_json: flags.Json = False,
) -> None:
    """Make a graph fit in less memory.

    Exit status: 0 done, 1 internal error, 2 bad input, 3 budget not met (the artifacts are still
    written).
    """
    with _job(as_json):
        options = flags.options_from(
            dims=dims,
            shapes=shapes,
            freeze_shapes=freeze_shapes,
            constants=constants,
            gradient=gradient,
            gradient_weights=gradient_weights,
            learning_rate=learning_rate,
            precision=precision,
            accumulate=accumulate,
            stages=stages,
            budget=budget,
            max_overhead=max_overhead,
            time_limit=time_limit,
            target=target,
            enable=enable,
            disable=disable,
            strategy=strategy,
            dry_run=dry_run,
            dump=dump,
            cache=not no_cache,
            lifetime_threshold=lifetime_threshold,
            local_peak_threshold=local_peak_threshold,
            alignment=alignment,
            threads=threads,
            cores=cores,
            seed=seed,
            iterations=iterations,
        )
        from lowtide import pipeline
        from lowtide.cli.progress import showing_progress
        from lowtide.cli.summary import print_dry_run, print_result
        from lowtide.contract.results import DryRun
        from lowtide.pipeline.cache.folder_store import local_plans

        with showing_progress(quiet=as_json) as show:
            result = pipeline.optimize(
                graph,
                output,
                options,
                inputs=inputs,
                on_progress=show,
                plans=local_plans(),
                interruptible=True,
            )
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    elif isinstance(result, DryRun):
        print_dry_run(result)
    else:
        assert output is not None
        print_result(result, options, output)
    if result.budget_met is False:
        raise typer.Exit(Status.BUDGET_NOT_MET)


def inspect(
    graph: flags.Graph,
    inputs: flags.Inputs = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    as_json: flags.Json = False,
) -> None:
    """Show where a graph's memory goes."""
    with _job(as_json):
        options = flags.options_from(dims=dims, shapes=shapes)
        from lowtide import pipeline
        from lowtide.cli.progress import showing_progress
        from lowtide.cli.summary import print_inspection

        with showing_progress(quiet=as_json) as show:
            inspection = pipeline.inspect(graph, options, inputs=inputs, on_progress=show)
    if as_json:
        print(inspection.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_inspection(inspection)


def passes(as_json: flags.Json = False) -> None:
    """List the passes, and what each goes with."""
    from lowtide.cli.catalogue import print_passes
    from lowtide.contract.passes import PASSES, PassList

    if as_json:
        print(PassList(items=list(PASSES.values())).model_dump_json(indent=2))
    else:
        print_passes()


def run(
    graph: flags.Model,
    output: flags.RunOutput,
    inputs: flags.RunInputs = None,
    device: flags.Device = None,
    loop_size: flags.LoopSize = None,
    feed_back: flags.FeedBack = None,
    check: flags.Check = False,
    seed: flags.RunSeed = None,
    as_json: flags.Json = False,
) -> None:
    """Run a model inside its planned arena.

    Exit status: 0 done, 1 internal error, 2 bad input.
    """
    with _job(as_json):
        options = flags.run_options_from(
            device=device, loop_size=loop_size, feed_back=feed_back, check=check, seed=seed
        )
        from lowtide.cli.progress import showing_progress
        from lowtide.cli.summary import print_run
        from lowtide.pipeline.outputs import run_to_file

        with showing_progress(quiet=as_json) as show:
            result = run_to_file(graph, output, options, inputs=inputs, on_progress=show)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_run(result, output)


@contextmanager
def _job(as_json: bool) -> Iterator[None]:
    """A job that is told to stop cleans up first, and with --json a failed one prints a problem."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except Exception as error:
        if as_json:
            print(problem_of(error).model_dump_json(indent=2, ensure_ascii=True))
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
