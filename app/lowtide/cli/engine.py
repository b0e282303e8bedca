"""The commands that take a graph, and work on it in this process or on a server."""

import typer

from lowtide.cli import flags
from lowtide.cli.exits import Status
from lowtide.cli.options import OPTIMIZE, RUN, SIZES, taking


@taking(OPTIMIZE)
def optimize(
    graph: flags.Graph,
    output: flags.Output = None,
    inputs: flags.Inputs = None,
    server: flags.Server = None,
    as_json: flags.Json = False,
    **given: object,
) -> None:
    """Make a graph fit in less memory.

    Exit status: 0 done, 1 internal error, 2 bad input, 3 budget not met (the artifacts are still
    written), 4 a server's job ran out of memory.
    """
    from lowtide.cli.places import working
    from lowtide.cli.summary import print_dry_run, print_result
    from lowtide.cli.terminal import print_json
    from lowtide.contract.options import parse_options
    from lowtide.contract.results import DryRun

    options = parse_options(given)
    with working(server, quiet=as_json) as place:
        result = place.optimize(graph, output, options, inputs)
    if as_json:
        print_json(result)
    elif isinstance(result, DryRun):
        print_dry_run(result)
    else:
        print_result(result, options, output)
    if result.budget_met is False:
        raise typer.Exit(Status.BUDGET_NOT_MET)


@taking(SIZES)
def inspect(
    graph: flags.Graph,
    inputs: flags.Inputs = None,
    server: flags.Server = None,
    as_json: flags.Json = False,
    **given: object,
) -> None:
    """Show where a graph's memory goes."""
    from lowtide.cli.inspection import print_inspection
    from lowtide.cli.places import working
    from lowtide.cli.terminal import print_json
    from lowtide.contract.options import parse_options

    options = parse_options(given)
    with working(server, quiet=as_json) as place:
        inspection = place.inspect(graph, options, inputs)
    if as_json:
        print_json(inspection)
    else:
        print_inspection(inspection)


@taking(RUN)
def run(
    graph: flags.Model,
    output: flags.RunOutput,
    inputs: flags.RunInputs = None,
    server: flags.Server = None,
    as_json: flags.Json = False,
    **given: object,
) -> None:
    """Run a model inside its planned arena.

    Exit status: 0 done, 1 internal error, 2 bad input, 4 a GPU or a server's job out of memory.
    """
    from lowtide.cli.places import working
    from lowtide.cli.summary import print_run
    from lowtide.cli.terminal import print_json
    from lowtide.contract.options import checked
    from lowtide.contract.running import RunOptions

    options = checked(RunOptions, given)
    with working(server, quiet=as_json) as place:
        result = place.run(graph, output, options, inputs)
    if as_json:
        print_json(result)
    else:
        print_run(result, output)


def passes(as_json: flags.Json = False) -> None:
    """List the passes, and what each goes with."""
    from lowtide.cli.catalogue import print_passes
    from lowtide.cli.terminal import print_json
    from lowtide.contract.passes import PASSES, PassList

    if as_json:
        print_json(PassList(items=list(PASSES.values())))
    else:
        print_passes()
