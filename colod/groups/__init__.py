"""Keeps the groups' cgroups, and what runs in them, in line with the config."""
