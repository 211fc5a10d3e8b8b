"""Keeps batch jobs from filling a filesystem that a service writes to."""
