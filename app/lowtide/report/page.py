"""report.html: one page that needs no network, put together from templates/ and static/."""

import hashlib
from base64 import b64encode
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from lowtide.contract.passes import KIND_NAMES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.version import VERSION
from lowtide.contract.wording import counted, printable
from lowtide.report.arena import drawn_pieces, packed
from lowtide.report.figures import (
    basis_note,
    ceiling_note,
    figures,
    free_alternatives,
    leading_figure,
    process_note,
    toolchain_note,
    verdicts,
)
from lowtide.report.frontier import HEIGHT_PIXELS, frontier_of, plot_of, why_no_frontier
from lowtide.report.material import Material
from lowtide.report.over_time import panels_of
from lowtide.report.palette import palette_of
from lowtide.report.passes import causes_of, left_out, summaries_of
from lowtide.report.peaks import breakdown_of

_STYLES = ("page.css", "pictures.css")
_SCRIPTS = (
    "words.js",
    "data.js",
    "view.js",
    "raster.js",
    "overlay.js",
    "arena.js",
    "controls.js",
    "page.js",
)
_MOST_NAME_CHARACTERS = 200
_MOST_SENTENCE_CHARACTERS = 2000


def render_page(material: Material) -> str:
    result, options = material.result, material.options
    palette, frontier = palette_of(material), frontier_of(result)
    template = _templates().get_template("page.html")
    return template.render(
        job=material,
        result=result,
        kind=KIND_NAMES[result.kind],
        leading=leading_figure(result, options),
        figures=figures(result),
        verdicts=verdicts(result),
        basis_note=basis_note(result),
        ceiling_note=ceiling_note(result),
        process_note=process_note(result),
        toolchain_note=toolchain_note(result, options),
        free_alternatives=free_alternatives(result),
        causes=causes_of(result, options),
        palette=palette,
        panels=panels_of(palette),
        arena_data=Markup(packed(palette)),
        before_peak=breakdown_of(palette.before) if material.before.graph else None,
        after_peak=breakdown_of(palette.after),
        frontier=frontier,
        plot=frontier and plot_of(frontier, result.budget_bytes, options),
        why_no_frontier=why_no_frontier(result, options),
        summaries=summaries_of(result),
        left_out=left_out(result),
    )


def page_template() -> Template:
    """With every section compiled, so that a process can do that before its job arrives."""
    templates = _templates()
    return {name: templates.get_template(name) for name in templates.list_templates()}["page.html"]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("lowtide.report"),
        autoescape=True,
        auto_reload=False,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        bytes=format_bytes,
        counted=counted,
        grouped="{:,.0f}".format,
        name=lambda name: _shortened(name, _MOST_NAME_CHARACTERS),
        percent_of=lambda part, whole: round(100 * part / whole, 2) if whole else 0,
    )
    style, script = _inlined(_STYLES), _inlined(_SCRIPTS)
    templates.globals.update(
        style=style,
        script=script,
        policy=Markup(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "base-uri 'none'; form-action 'none'"
        ),
        version=VERSION,
        drawn_pieces=drawn_pieces,
        plot_height=HEIGHT_PIXELS,
    )
    return templates


def _inlined(names: tuple[str, ...]) -> Markup:
    folder = files("lowtide.report") / "static"
    return Markup("".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _as_text(value: object) -> object:
    """Any sentence may quote a name, which must not reorder, hide or swamp what is around it."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(_shortened(value, _MOST_SENTENCE_CHARACTERS))
    return value


def _shortened(text: str, most_characters: int) -> str:
    half = most_characters // 2
    return text if len(text) <= most_characters else f"{text[:half]}…{text[-half:]}"
