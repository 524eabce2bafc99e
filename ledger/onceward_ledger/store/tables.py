"""Moves rows between Postgres and the rules' `Tables`."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from onceward_ledger.rules.books import JournalRow, Tables
from onceward_ledger.rules.rows import Account, Consumption, Fence, Operation
from onceward_ledger.store.database import SQL, Connection
from onceward_schemas.allowances import Allowance
from onceward_schemas.control import Domain
from onceward_schemas.model import Model

Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row", bound=Model)


@dataclass(frozen=True)
class Table(Generic[Key, Row]):
    name: str
    row: type[Row]
    key: Callable[[Row], Key]
    written_once: frozenset[str] = frozenset()
    """Large columns that an update needn't send again."""

    @cached_property
    def _rows(self) -> TypeAdapter[list[Row]]:
        return TypeAdapter(list[self.row])  # type: ignore[name-defined]

    def parse(self, rows: str | None) -> dict[Key, Row]:
        return {self.key(row): row for row in self._rows.validate_json(rows or "[]")}

    async def load(
        self, connection: Connection, statement: str, *keys: Collection[Any]
    ) -> dict[Key, Row]:
        return self.parse(await connection.fetchval(SQL[statement], *keys) if any(keys) else None)

    async def save(
        self, connection: Connection, before: Mapping[Key, Row], after: Mapping[Key, Row]
    ) -> None:
        """A new row is inserted, never upserted: if another writer made it first, we must fail."""
        if new := [row for key, row in after.items() if key not in before]:
            await connection.execute(SQL[f"insert_{self.name}"], self._rows.dump_json(new).decode())
        if changed := [after[key] for key, row in before.items() if after[key] is not row]:
            rows = self._rows.dump_json(changed, exclude={"__all__": set(self.written_once)})
            await connection.execute(SQL[f"update_{self.name}"], rows.decode())


ACCOUNTS = Table("accounts", Account, lambda row: row.capability_id, frozenset({"issued"}))
OPERATIONS = Table("operations", Operation, lambda row: row.key, frozenset({"action"}))
FENCES = Table("fences", Fence, lambda row: row.fence)
ALLOWANCES = Table("allowances", Allowance, lambda row: row.allowance_id)
DOMAINS = Table[str, Domain]("domains", Domain, lambda row: row.name)
CONSUMPTIONS = Table("consumptions", Consumption, lambda row: row.id)


async def read_clock_and_control(connection: Connection, rows: Tables) -> tuple[datetime, int]:
    """Load the domains, and give the time and the last control number."""
    [(now, control_seen, domains)] = await connection.fetch(SQL["read_clock_and_control"])
    rows.domains = DOMAINS.parse(domains)
    return now, control_seen


async def save(
    connection: Connection, before: Tables, after: Tables, journal: list[JournalRow]
) -> None:
    tables: tuple[Table[Any, Any], ...]
    tables = (FENCES, CONSUMPTIONS, ACCOUNTS, OPERATIONS, ALLOWANCES, DOMAINS)
    for table in tables:
        await table.save(connection, getattr(before, table.name), getattr(after, table.name))
    if journal:
        events = [(row.stream, row.number, row.event) for row in journal]
        heads = [(stream, head.number, head.hash) for stream, head in after.heads.items()]
        columns = (*zip(*events, strict=True), *zip(*heads, strict=True))
        await connection.execute(SQL["append_journal"], *columns)
