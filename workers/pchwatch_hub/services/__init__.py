"""What people ask of the hub: the fleet, repairs and metrics."""
