"""Reading and writing mail. Nothing here talks to a server."""
