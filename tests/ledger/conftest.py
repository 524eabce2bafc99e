from tests.support.stored_ledger import ledger, ledger_database, pure, stored  # noqa: F401
