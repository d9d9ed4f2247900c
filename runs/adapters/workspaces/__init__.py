"""A workspace's folder on a worker, its commands, and its git remote.

All of it runs in a keeper: a process of its own, so that no scan holds up the worker, and limits
hold even while the worker stands still. `keepers` is the worker's end, and `keeper` the other.
"""
