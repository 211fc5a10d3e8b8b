"""The slowdown budget: measures what batch work costs each service, and holds the jobs that cause it."""
