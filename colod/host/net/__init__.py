"""Reads links, routes and sockets."""
