"""Human authority: who may do what, requests, signed votes. Knows nothing of runs."""
