"""Regenerates the tables of docs/benchmarks.md: `python -m benchmarks --help`.

A suite declares one table and the cases that fill it. Its cases get their files from `inputs`, and
measure with `probes`, which are imported late so that a suite loads only what it needs.
"""
