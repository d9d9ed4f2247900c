"""The keys of a stored request whose values its card shows."""

# The mail that is sent, as the fields of a `runs.core.mail.writing.Outgoing`.
MAIL = "mail"
# The memory and the scope of a note and, for one that is to be deleted, its text and version.
NOTE = "note"
