"""Shares of the L3 cache and of memory bandwidth, through the kernel's resctrl file system."""
