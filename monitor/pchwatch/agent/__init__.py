"""The long-running `pchwatch watch`.

`loop` owns the ledger, and takes file events from `events`. Between events it asks `schedule` for
the next proof, audit or cure, which runs on a thread of `jobs` and within `budget`. Audits and
cures run in a `child` process. `exporter` serves the metrics, and `hub_client` sends the same state
to a hub.
"""
