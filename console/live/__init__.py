"""AG-UI events over WebSockets."""
