"""Talking to IMAP and SMTP servers."""
