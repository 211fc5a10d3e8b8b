"""Talks to systemd."""
