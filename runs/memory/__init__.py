"""Notes that outlast a run, kept by scope. People control them, and models only propose."""
