"""Say from a build log alone whether a failure is the worker's or the change's.

decoding (bytes -> clean UTF-8) -> scanning (lines worth a look) -> reading (what each line is,
by the table in wordings) -> report (whose fault). master and builds do the same for Buildbot.
"""
