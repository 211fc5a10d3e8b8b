"""Measures what the groups suffer: run-queue delay, allocation stalls, CPI, pressure and throttling."""
