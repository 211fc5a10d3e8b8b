"""Tests that run the programs, need no daemon, and import nothing from colod."""
