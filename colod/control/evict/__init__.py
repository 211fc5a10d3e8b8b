"""Eviction: ends or freezes BE jobs, one at a time, when holding them back is not enough."""
