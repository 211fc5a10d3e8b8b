"""What colod itself costs, and whether that levels off."""
