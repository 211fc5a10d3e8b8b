"""Helps batch jobs finish: who may start, and who is promoted."""
