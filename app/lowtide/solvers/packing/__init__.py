"""Gives buffers offsets in one arena.

`portfolio` is the entry point. It runs the `greedy` packers, then `local_search`, then the `exact`
search. `constrained` does the same for lists with constraints.
"""
