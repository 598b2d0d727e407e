"""Compilers: what a PCH recorded, and how to compile again without touching the tree.

Each compiler is a subclass of `base.Compiler` with a row in `registry`. Its `syntax` is the module
that understands its arguments: `gnu_flags` or `msvc_flags`. `sandbox` runs it in a scratch
directory, past any cache.
"""
