"""Mail that comes in: reading each mailbox, and bringing each mail to its run."""
