"""Rebuild a PCH, overwrite the cache's entry for it, and prove the cure."""
