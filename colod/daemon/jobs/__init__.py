"""Starts jobs: for the callers of `colodctl run` when it is their turn, and again after they were lost."""
