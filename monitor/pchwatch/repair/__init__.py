"""Cure one artefact, or write one setting. Nothing here decides about a build.

`replay` has the steps of every repair: it replays the build's own compile so that the cache
overwrites its entry, and sees what the cache then serves. `pchs` and `objects` add how each kind is
judged and put in place. `guard` keeps builds and repairs apart, and `backup` and `recovery` undo a
repair that was killed. `settings` carries out the doctor's fixes.
"""
