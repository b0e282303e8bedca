"""Knowledge about operators, as a table of small rules."""

from collections.abc import Callable
from typing import TypeVar

_Rule = TypeVar("_Rule")


class RuleTable(dict[str, _Rule]):
    """Rules by operator. `rule` is the decorator that enters one."""

    def rule(self, *op_types: str) -> Callable[[_Rule], _Rule]:
        def enter(function: _Rule) -> _Rule:
            self.update(dict.fromkeys(op_types, function))
            return function

        return enter
