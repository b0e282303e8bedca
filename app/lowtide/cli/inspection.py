"""An inspection, as a terminal shows it."""

from rich.table import Column, Table

from lowtide.cli import profile
from lowtide.cli.terminal import Terminal
from lowtide.contract.passes import KIND_NAMES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Inspection, Peak
from lowtide.contract.wording import counted, printable


def print_inspection(inspection: Inspection) -> None:
    terminal = Terminal()
    terminal.say(f"Peak (planned): {format_bytes(inspection.peak_bytes)}", "bold")
    counts = f"{counted(inspection.steps, 'step')} and {counted(inspection.buffers, 'buffer')}"
    terminal.say(f"This is {KIND_NAMES[inspection.kind]} with {counts}.")
    if inspection.weight_bytes:
        terminal.say(f"Its weights take {format_bytes(inspection.weight_bytes)} besides.")
    if inspection.peak:
        _draw(terminal, inspection)
        terminal.say(inspection.peak.summary)
        terminal.print(_peak_table(inspection.peak))
        terminal.say(_floor(inspection))
    terminal.warn(inspection.warnings)


def _draw(terminal: Terminal, inspection: Inspection) -> None:
    glyphs = profile.ASCII if terminal.options.ascii_only else profile.BLOCKS
    terminal.line()
    for line in profile.drawn(
        inspection.profile_bytes, inspection.floor_bytes, terminal.width, glyphs
    ):
        terminal.say(line)
    terminal.line()


def _floor(inspection: Inspection) -> str:
    floor = f"The floor is {format_bytes(inspection.floor_bytes)}"
    if inspection.floor_node is None:
        return f"{floor}: that much is live at once, so no arena is smaller."
    below = " Only splitting that node goes lower." if inspection.kind == "onnx" else ""
    return f"{floor}: {inspection.floor_node} needs that much alone, in any order.{below}"


def _peak_table(peak: Peak) -> Table:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("size", "share"))
    table = Table(*numbers, Column("value", overflow="fold"), box=None, padding=(0, 0, 0, 2))
    rows = [(value.size_bytes, printable(value.name)) for value in peak.values]
    if other_bytes := peak.live_bytes - sum(size_bytes for size_bytes, _ in rows):
        rows.append((other_bytes, "(all others)"))
    for size_bytes, name in rows:
        table.add_row(format_bytes(size_bytes), f"{size_bytes / peak.live_bytes:.0%}", name)
    return table
