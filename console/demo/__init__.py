"""A small order desk and a scripted model. The product sees only their configuration."""
