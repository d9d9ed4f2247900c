"""The worker process: the agent loop, and the chores that run by the clock.

Start with `loop`, which advances one run, and then `process`, which claims runs.
"""
