"""Pure logic: no Django, no clock, no network. Time and randomness come in as arguments."""
