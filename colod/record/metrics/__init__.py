"""Prometheus metrics: what they are, how they are spelled, and where they are served."""
