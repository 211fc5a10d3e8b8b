"""Reads the host: the kernel's interfaces, systemd, container engines, and the sampler above them."""
