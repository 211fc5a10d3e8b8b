"""Reads the topology, and how each CPU and NUMA node is used."""
