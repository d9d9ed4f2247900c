"""The second executor: a graph of nodes, which uses the same doors as the loop."""
