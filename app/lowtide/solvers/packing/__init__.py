"""Gives buffers offsets in one arena.

`portfolio` is the entry point. It runs the `greedy` packers (`skyline`, `best_fit`), then
`local_search`, then the `exact` search. `constrained` does the same for lists with constraints.
"""
