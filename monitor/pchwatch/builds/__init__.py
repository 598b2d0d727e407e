"""Build systems: what a tree makes, from what, how, and whether it will again.

`discover` finds trees by the marker files in `registry`. Each build system is a subclass of
`base.Tree`, which lists the steps that make PCHs and the units that make objects. `recorded` and
`units` put what a build was seen to run in the place of what its files say. `shell` takes a command
apart, and `toolchain` follows it to the real compiler and the cache.
"""
