"""Muntin beside its peers, on public data. benchmarks/README.md says how to run it, and docs/results.md what it means.

`data/` reads the sets, `subjects/` drives Muntin and each peer, and `scoring/` scores what they send. Only
`subjects/muntin.py` imports Muntin.
"""
