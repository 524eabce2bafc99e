"""Connections to the ledger's database, and its named statements."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import resources
from typing import TYPE_CHECKING, TypeAlias

import asyncpg
from asyncpg.connect_utils import SessionAttribute

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

LOCK_WAIT = timedelta(seconds=2)
"""The longest wait for a lock. After it, the waiter ends any transaction that has stalled."""

FILES = resources.files(__package__)
SQL: dict[str, str] = {
    name: statement
    for file in FILES.iterdir()
    if file.name.endswith(".sql")
    for name, statement in re.findall(r"^-- name: (\w+)\n(.*?);$", file.read_text(), re.S | re.M)
}

UNAVAILABLE = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
"""What a connection raises when Postgres is down, stalled or read-only."""

SESSION = {
    "application_name": "onceward",
    "timezone": "UTC",
    "jit": "off",
    # Whatever the server's defaults are, an entry is on disk before a provider hears of it.
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "lock_timeout": f"{LOCK_WAIT.total_seconds():.0f}s",
    "idle_in_transaction_session_timeout": "30s",
}

# A statement's plan is made while the tables are still empty, and then kept. Without these it
# would go on scanning them whole.
_BY_KEY = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "plan_cache_mode": "force_generic_plan",
}
_AD_HOC = {"plan_cache_mode": "force_custom_plan"}


class WrongDatabase(Exception):
    """The database can't serve this ledger. The message says what to do."""


class DatabaseBehind(WrongDatabase):
    """It has lost what it acknowledged, and might let an operation enter a second time."""

    def __init__(self, stream: int, number: int) -> None:
        super().__init__(
            f"Postgres is behind the record: it lacks event {number} of stream {stream}. Nothing "
            "is admitted until `onceward recover` has rolled it forward."
        )


@dataclass(frozen=True, slots=True)
class Database:
    dsn: str = field(repr=False)
    password: str | None = field(default=None, repr=False)

    @asynccontextmanager
    async def connect(self, *, by_key: bool = False) -> AsyncIterator[Connection]:
        """`by_key` is for a connection that only ever finds rows by their keys."""
        async with self.connect_with(SESSION | (_BY_KEY if by_key else _AD_HOC)) as connection:
            yield connection

    @asynccontextmanager
    async def connect_with(
        self, parameters: dict[str, str], *, keep_statements: bool = True
    ) -> AsyncIterator[Connection]:
        """To the primary, with only these start-up parameters."""
        connection = await asyncpg.connect(
            self.dsn,
            password=self.password,
            timeout=10,
            command_timeout=30,
            target_session_attrs=SessionAttribute.primary,
            server_settings=parameters,
            statement_cache_size=100 if keep_statements else 0,
        )
        try:
            yield connection
        finally:
            connection.terminate()  # a polite close would wait for a server that has stalled
