"""Measures batch jobs one by one."""
