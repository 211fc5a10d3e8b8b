"""The socket's routes."""
