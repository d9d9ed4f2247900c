"""The real Claude Code, on the manual's recipe."""
