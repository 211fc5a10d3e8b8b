"""Writes cgroup files and unit properties."""
