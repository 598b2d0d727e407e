"""What runs on a build machine. docs/compatibility.md says which parts are public."""

__version__ = "0.1.0"
