"""The hub: one per fleet. docs/compatibility.md says which parts are public."""
