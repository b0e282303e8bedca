"""Knowledge about operators, as one small function for each."""

from collections.abc import Callable
from typing import TypeVar

_Rule = TypeVar("_Rule")


class RuleTable(dict[str, _Rule]):
    """Rules by operator. Each module fills a table of its own, and its package merges them."""

    def rule(self, *op_types: str) -> Callable[[_Rule], _Rule]:
        def enter(function: _Rule) -> _Rule:
            self.update(dict.fromkeys(op_types, function))
            return function

        return enter
