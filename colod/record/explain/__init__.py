"""Answers why something is in its group, and what holds it. It reads the kernel anew, and changes nothing."""
