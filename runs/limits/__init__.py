"""What runs share. Only the doors ask these for passage, and only the sweeper releases."""
