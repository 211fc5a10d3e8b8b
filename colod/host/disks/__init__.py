"""Reads which disks there are, and who uses them."""
