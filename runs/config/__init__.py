"""The configuration: its schema, its versions, and the secrets that it names."""
