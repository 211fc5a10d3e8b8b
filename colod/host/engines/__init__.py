"""Talks to Docker and Podman."""
