"""Docker's and Podman's containers as jobs. Only `engines` is loaded unless the config calls for an engine."""
