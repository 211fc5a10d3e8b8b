"""Readers for /proc and /sys, one module for each kernel interface."""
