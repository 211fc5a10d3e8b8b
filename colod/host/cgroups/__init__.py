"""Access to the mounted cgroup hierarchies, on v2, v1 and hybrid hosts."""
