"""What was done to the world, looked at afterwards: listing, sampling and undoing effects."""
