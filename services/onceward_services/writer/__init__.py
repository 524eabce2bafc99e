"""The writer: the only process that changes the ledger. `service.serve` runs one."""
