"""What status says about the probes, and about what they have measured of each group."""
