"""What the host tells a scheduler: capacity, load, and a stream of their changes."""
