"""Compiler caches: their settings, logs and statistics, and how to overwrite one entry.

Each cache is a subclass of `base.Cache`, bound to `CACHE` in the folder of its program's name, with
a row in `registry`. Only its `Overwriter` is required. `Logs` give it a build record if each call
logs itself, and `Calls` do where a server logs for all. `lookup` then says what that tells of one
compile. Its `Carrier` lets receipts travel, and its `Advisor` serves the doctor. The defaults
promise nothing, so a launcher that is not known is never taken for safe.
"""
