"""The Django project and every edge: commands, pages, API, sockets, the stack, the demo."""
