"""Shapes and marks packets, with tc and a BPF classifier."""
