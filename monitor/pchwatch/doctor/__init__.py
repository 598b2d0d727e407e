"""Is a tree exposed to stale PCHs, why, and what fixes it."""
