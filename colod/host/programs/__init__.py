"""Loads an operator's own eBPF objects, and reads their maps as metrics."""
