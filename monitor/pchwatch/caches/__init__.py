"""Compiler caches: their settings, logs and statistics, and how to overwrite one entry.

Each cache is a subclass of `base.Cache` with a row in `registry`. It hands out three smaller parts:
its `Logs`, its `Overwriter` and its `Advisor`. The defaults promise nothing, so a launcher that is
not known is never taken for safe. `lookup` says what a log can tell of one compile.
"""
