"""Places the groups that reserve CPUs, and clears their cores of other work."""
