"""An agent's own page, with its draft's backtests and rollout."""
