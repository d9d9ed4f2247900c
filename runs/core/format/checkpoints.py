"""The version of the checkpoint's format, apart from `State`, which is slow to import."""

# Raise this with any change to State or to the entries: older checkpoints are then refolded, and
# older code leaves newer runs alone.
CHECKPOINT_VERSION = 2
