"""A workspace's files as git's objects, its commits and diffs, and the hosts that it may reach."""
