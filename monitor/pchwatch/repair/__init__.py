"""Rebuild a PCH, overwrite the cache's entry for it, and prove the cure."""

from pchwatch.repair.cure import Repair, describe_repair, repair
from pchwatch.repair.guard import TreeBusy, exclusive, require_owner, turn

__all__ = ["Repair", "TreeBusy", "describe_repair", "exclusive", "repair", "require_owner", "turn"]
