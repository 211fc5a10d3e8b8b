"""Reads the kernel's health figures."""
