"""Starting runs by the clock, by a webhook, or by watching something through a read."""
