"""Plain data and pure functions, which the agent and the hub share.

`evidence` is what is known of one artefact, `verdict` judges it, and `report` words the result.
`command` and `record` describe compiles, `state` a whole machine, and `misses` its lost hits.
"""
