"""What the commands do, apart from reading arguments and printing.

An `Examination` (`examine`) looks at one tree and proves what it is asked to, and `cure` repairs
what its caller chooses from that. Both keep the ledger through a `Session`. `audit`, `invalidate`,
`run` and `watch` differ only in what they ask for. `run` runs a build step, and asks `after_build`
what to do next. That has `healing` decide what to cure and whether to build again, and `summary`
and `markdown` say what was found. `live` judges hits while the step still runs. `lost_faults` and
`broken_cache` give the other reasons to build again.
"""
