"""Build systems: which PCHs a tree makes, from what, how, and whether it will again."""
