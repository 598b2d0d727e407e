"""What a build machine remembers, in one SQLite file.

`statedir` opens the file, and `database` holds its schema and migrations. `Ledger` keeps the
hashes, verdicts and incidents of PCHs, and has a member for each other subject: `builds`, `audits`
and `lost_hits`. Trouble with the file is noted in `database.trouble`, for the command to report.
"""
