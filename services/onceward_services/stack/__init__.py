"""The local stack: a home, and its Postgres, Kafka and services as processes on loopback."""
