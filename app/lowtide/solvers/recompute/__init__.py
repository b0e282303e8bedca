"""Trading compute for memory: schedules that run some nodes more than once.

`search` runs it all, on the graph that `views` leaves. `cuts`, `greedy` and `detours` give the
`starts`, `anneal` improves them by `moves` and `edits` on `slots`, and `bounds` tells when to stop.
"""
