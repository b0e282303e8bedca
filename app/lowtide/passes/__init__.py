"""The rewrites, one a file or folder.

Each states what it needs and what it keeps. Beside them lies what several share: `terms`, `editing`
and `gates` change graphs, `rule_table` holds operators' rules, `arrays` feeds the solvers, and
`candidate` and `decisions` record what a search found.
"""
