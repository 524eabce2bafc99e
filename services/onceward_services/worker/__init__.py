"""The worker: it holds the provider's credentials, and none for Postgres."""
