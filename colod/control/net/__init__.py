"""Gives BE the bandwidth that services leave on each link, in both directions."""
