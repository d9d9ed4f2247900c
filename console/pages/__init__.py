"""The console's pages. A view authorizes, calls one action, and renders."""
