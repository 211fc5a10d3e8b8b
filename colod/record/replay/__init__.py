"""Runs recorded input through the controllers under another config, and compares the decisions."""
