"""Trains PyTorch models within a memory budget.

model = torch.compile(model, backend=lowtide.torch.backend(budget="40%"))
"""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "lowtide.torch needs PyTorch. Install it with: pip install 'lowtide[torch]'", name="torch"
    )

from lowtide.torch.compiler import BudgetWarning, backend
from lowtide.torch.export import cost_graph
from lowtide.torch.planner import Plan

__all__ = ["BudgetWarning", "Plan", "backend", "cost_graph"]
