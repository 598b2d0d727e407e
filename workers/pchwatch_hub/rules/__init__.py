"""What the hub keeps, and the rules by which that changes. No I/O."""
