"""Stores equal weights once.

Which weights are equal changes from one checkpoint to the next, so this runs last, on the model
that won. Every node then reads the same bits as before.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import is_constant
from lowtide.graph.onnx.structure import graphs_within, name_of
from lowtide.passes.simplify.removal import discard
from lowtide.passes.simplify.stored import Stored


def without_duplicate_weights(model: OnnxModel) -> tuple[OnnxModel, dict[str, str]]:
    """A clone, and for each weight that it no longer has, the name of the one that stays."""
    model = clone_model(model)
    stored, originals = Stored(model.ir), {}
    for graph in list(graphs_within(model.ir.graph)):
        for copy, original in list(_duplicates(graph, stored)):
            copy.replace_all_uses_with(original)
            originals[name_of(copy)] = name_of(original)
            if node := copy.producer():
                discard(node)
            else:
                del graph.initializers[name_of(copy)]
    return model, originals


def _duplicates(graph: ir.Graph, stored: Stored) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Within one graph, since a runtime's fusions look for a node's weights in its own."""
    values = [*graph.initializers.values(), *(n.outputs[0] for n in graph if is_constant(n))]
    forms = {value: stored.form(value) for value in values if not value.is_graph_output()}
    counts = Counter(forms.values())
    first: dict[Hashable, ir.Value] = {}
    for value, form in forms.items():
        if counts[form] > 1 and first.setdefault(stored.contents(value), value) is not value:
            yield value, first[stored.contents(value)]
