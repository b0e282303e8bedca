"""Which passes a job runs, in what order, and why it leaves out the others."""

from lowtide.pipeline.strategy.compiler import Traits, compile_strategy
from lowtide.pipeline.strategy.ledger import Passes

__all__ = ["Passes", "Traits", "compile_strategy"]
