"""Giving buffers offsets in one arena.

`portfolio` runs it all: on each of the `stretches`, the `greedy` packers (`skyline`, `best_fit`),
then `shaking`, then the `exact` search. `constrained` does the same for lists with constraints, and
`pool` is the baseline.
"""
