"""Proving a draft: backtests on past runs, and the figures of its rollout."""
