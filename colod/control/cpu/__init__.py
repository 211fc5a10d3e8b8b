"""CPU suppression: the idle class, and a moving ceiling on all of BE."""
