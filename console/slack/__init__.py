"""Deciding in Slack: what a request's message shows, and what a click on it does."""
