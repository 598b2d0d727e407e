"""What crosses the network: reports, views and metrics."""
