"""Compilers: what a PCH recorded, and how to compile it again without touching the tree."""
