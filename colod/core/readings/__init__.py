"""The parts of a snapshot: plain figures, as the sampler has read them."""
