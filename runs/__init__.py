"""The runtime. Knows nothing of pages or HTTP requests."""
