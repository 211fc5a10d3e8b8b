"""Ends, freezes and thaws jobs, one at a time."""
