"""A build machine's side of the link to a hub. Standard library only."""
