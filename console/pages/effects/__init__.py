"""The Effects page, on which people find, review and undo what was done to the world."""
