"""Builds the packages for Debian and Red Hat, and their relatives."""


class BuildError(Exception):
    """The package would be wrong, so none is made."""
