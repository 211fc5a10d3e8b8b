"""The kernel's standard health figures."""
