"""Kills the daemon in the middle of its work, and checks what it leaves. For guests only."""
