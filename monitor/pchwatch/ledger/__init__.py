"""The SQLite ledger: hashes, which PCH went with which inputs, verdicts, incidents and history."""
