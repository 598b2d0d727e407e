"""Cure one artefact, or write one setting. Nothing here decides about a build.

`rebuild` cures a PCH, and `objects` an object or a module. Each replays the build's own compile so
that the cache overwrites its entry, sees what the cache then serves, and puts that in place.
`guard` keeps builds and repairs apart, and `backup` and `recovery` undo a repair that was killed.
`settings` carries out the doctor's fixes.
"""
