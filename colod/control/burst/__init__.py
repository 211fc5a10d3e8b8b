"""Lets a service that has a CPU quota exceed it for a while."""
