"""The SQLite ledger: hashes, which PCH went with which inputs, verdicts, incidents and history."""

from pchwatch.ledger.book import Entry, Ledger

__all__ = ["Entry", "Ledger"]
