"""The rewrites, one a file or folder. Each states its precondition and postcondition.

Several share `builder`, `edits` and `control_deps` to change graphs, and `program` to feed the
solvers.
"""
