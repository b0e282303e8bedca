"""Computes large tensors a piece at a time, in loops. docs/architecture.md gives the method.

In the order in which to read them:

1. Knowing the model: `sizes`, the axis `rules`, `decompositions`, `prepare`, `scope`.
2. Planning: `materialization`, `region`, `sliding_window`, `plan`, `fingerprints`, `planner`.
3. Writing: `builder`, `trip`, `body`, `scan`, `guards`, `rewrite`.
4. Choosing: `cost`, `excerpt`, `forecast`, `candidates`, and `rehearsal` to verify the choice.

Precondition: functions are inlined, and the opset is `candidates.LEAST_OPSET` or later.
Postcondition: the same interface and function, for every input that the model took. No random node
is cut or repeated.
"""
