"""The record on disk of what the host did and what colod decided: writing it, and reading it."""
