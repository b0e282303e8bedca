"""Names for new nodes and values that clash with nothing in a graph."""

from collections import Counter

import onnx_ir as ir


class FreshNames:
    def __init__(self, graph: ir.Graph) -> None:
        self._taken: set[str | None] = set()
        self._counts: Counter[str] = Counter()
        for scope in (graph, *graph.subgraphs()):
            self._taken.update(scope.initializers, (value.name for value in scope.inputs))
            for node in scope:
                self._taken.update([node.name], (value.name for value in node.outputs))

    def like(self, stem: str) -> str:
        """`stem` if it is free, else `stem` with a number."""
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}.{self._counts[stem]}"
        self._taken.add(name)
        return name
