"""Users, their sign-ins and their API tokens."""
