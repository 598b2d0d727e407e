"""The long-running `pchwatch watch`."""
