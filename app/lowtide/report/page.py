"""report.html: one page that needs no network."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES, PASSES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Result
from lowtide.contract.version import VERSION
from lowtide.report.chart import memory_chart
from lowtide.report.figures import basis_note, figures, leading_figure, verdicts


@cache
def page_template() -> Template:
    templates = Environment(
        loader=PackageLoader("lowtide.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["bytes"] = format_bytes
    return templates.get_template("page.html")


def render_page(
    result: Result, options: Options, *, before_bytes: Sequence[int], after_bytes: Sequence[int]
) -> str:
    """The page for a result, given the live bytes over time before and after."""
    return page_template().render(
        result=result,
        kind=KIND_NAMES[result.kind],
        leading=leading_figure(result, options),
        figures=figures(result),
        verdicts=verdicts(result),
        basis_note=basis_note(result),
        chart=memory_chart(before_bytes, after_bytes),
        catalogue=PASSES,
        version=VERSION,
    )
