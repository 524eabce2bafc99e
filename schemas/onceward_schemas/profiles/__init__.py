"""The scope profiles that the ledger enforces. `scopes` is the way to use them."""
