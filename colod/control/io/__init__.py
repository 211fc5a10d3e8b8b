"""Disk bandwidth: fixed limits, a moving ceiling for each shared disk, and standing priorities."""
