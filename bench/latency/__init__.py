"""The slowdown budget, beside real servers and batch jobs."""
