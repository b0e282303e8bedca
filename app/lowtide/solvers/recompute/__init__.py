"""Trades compute for memory, with schedules that run some nodes more than once.

`search` is the entry point. It works on the graph that `views` leaves, takes first schedules from
`starts` (minimum `cuts`, finished by `greedy`), improves them with `anneal`, and stops early if one
meets the lower `bounds`.
"""
