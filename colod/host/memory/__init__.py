"""Reads how the host's memory is used, and by whom."""
