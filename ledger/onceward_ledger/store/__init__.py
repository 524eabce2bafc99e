"""The ledger in Postgres. It locks, loads and writes; only the rules decide."""
