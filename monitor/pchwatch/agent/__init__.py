"""The long-running `pchwatch watch`.

`loop` owns the ledger, and takes file events from `events`. Between events it asks `deep_checks`,
`repairs` and `audits` for their next job, which runs on a thread of `jobs` and within `budget`.
`exporter` serves the metrics, and `hub_client` sends the same state to a hub.
"""
