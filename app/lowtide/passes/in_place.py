"""Writes an elementwise result over an input that dies with it. `arena/storage.py` finds where."""

from dataclasses import replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.passes.base import Applied, FixedPass
from lowtide.passes.onnx_program import ArenaProgram


class InPlace(FixedPass[ArenaProgram]):
    name = "in_place"

    def apply(self, program: ArenaProgram, parameters: None) -> Applied[ArenaProgram]:
        shared = replace(program, in_place=True)
        if not (count := sum(each.sharing == "in_place" for each in shared.layout.values.values())):
            return Applied(
                shared, "No elementwise node is the last to read an input.", is_idle=True
            )
        return Applied(
            shared,
            f"Wrote {counted(count, 'value')} in place. The planned peak is "
            f"{format_bytes(shared.peak_bytes)}, and {format_bytes(program.peak_bytes)} without.",
        )
