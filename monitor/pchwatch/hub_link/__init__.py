"""A build machine's side of the link to a hub. Standard library only."""

from pchwatch.hub_link.once import send_once
from pchwatch.hub_link.uplink import Uplink

__all__ = ["Uplink", "send_once"]
