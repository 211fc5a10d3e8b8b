"""Measures the room on filesystems, and who takes it."""
