"""The processes of one installation: embedded Postgres, and the supervisor behind `up`."""
