"""A training step as a whole, which graph breaks may cut into several graphs.

The `tape` records which `parts` ran, each with its `origin`. The `ledger` shares one budget among
them, and `advice` tells the user how it went.
"""
