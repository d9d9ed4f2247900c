"""The whole installation in one file. docs/backups.md describes the format."""
