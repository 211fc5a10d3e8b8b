"""Readers of services' response times, and of the batch jobs that may lengthen them."""
