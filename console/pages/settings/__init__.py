"""The admins' pages. They share their validation with `apply`."""
