"""Each benchmark runs beside its peer. docs/performance.md gives the targets and the figures."""
