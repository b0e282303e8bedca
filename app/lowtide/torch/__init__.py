"""Trains PyTorch models within a memory budget.

model = lowtide.torch.compile(model, budget="2GiB")
"""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "lowtide.torch needs PyTorch. Install it with: pip install 'lowtide[torch]'", name="torch"
    )

from lowtide.torch.compiler import backend
from lowtide.torch.export import cost_graph
from lowtide.torch.frontend import compile
from lowtide.torch.plan import Plan
from lowtide.torch.step.advice import BudgetWarning

__all__ = ["BudgetWarning", "Plan", "backend", "compile", "cost_graph"]
