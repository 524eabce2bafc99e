"""The pure rules of the ledger, and their Postgres store."""
