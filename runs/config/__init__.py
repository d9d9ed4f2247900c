"""Models, tools and agents: their schema, their versions, and the secrets they name."""
