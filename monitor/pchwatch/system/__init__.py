"""All that depends on the operating system: processes, signals, locks, users and kernel limits."""
