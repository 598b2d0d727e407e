"""Make the build record: of one step under `run`, and from a cache's own log under `watch`."""
