"""Compiler caches: their settings and statistics, and how to overwrite one entry."""
