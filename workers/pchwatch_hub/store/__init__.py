"""Everything that touches Redis. `keys` lists what is stored."""
