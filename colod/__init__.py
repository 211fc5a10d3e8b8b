"""colod runs batch work in the capacity that a Linux host's services leave idle."""

__version__ = "0.2.0"
