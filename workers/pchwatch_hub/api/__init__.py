"""The HTTP server. It keeps no state of its own, so any number of replicas can run."""
