"""A real model, on a real server of its own, drives a run. See `__main__`."""
