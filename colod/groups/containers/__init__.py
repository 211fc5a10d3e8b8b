"""Docker's and Podman's containers as jobs. Only `feature` is loaded unless the config calls for an engine."""
