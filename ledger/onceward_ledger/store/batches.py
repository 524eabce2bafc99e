"""The ledger's two transactions: a batch of requests, and a control change."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import asyncpg

from onceward_ledger.policy import Policy
from onceward_ledger.requests import (
    Due,
    Exercise,
    Order,
    Priced,
    Registration,
    Reported,
    Request,
)
from onceward_ledger.rules import control
from onceward_ledger.rules.books import Books, Tables
from onceward_ledger.rules.dispatch import decide
from onceward_ledger.rules.on_report import breaker_id
from onceward_ledger.rules.register import authorization_id
from onceward_ledger.rules.rows import Head
from onceward_ledger.store import tables
from onceward_ledger.store.database import LOCK_WAIT, SQL, Connection
from onceward_ledger.store.survey import survey
from onceward_schemas.commands import Delegate
from onceward_schemas.control import Loosening, Revoke, StopAllowance
from onceward_schemas.events import CONTROL_STREAM
from onceward_schemas.reports import Breaker, Finding

TRIES = 8


@dataclass(slots=True)
class Wanted:
    """The keys that some requests name. What those rows lead to is loaded as well."""

    capabilities: set[str] = field(default_factory=set)
    operations: set[tuple[str, str]] = field(default_factory=set)
    idempotency_keys: set[str] = field(default_factory=set)
    fences: set[str] = field(default_factory=set)
    allowances: set[str] = field(default_factory=set)
    consumptions: set[str] = field(default_factory=set)

    def add(self, request: Request) -> None:
        if isinstance(request, Due):
            self.operations.add(request.key)
        elif isinstance(request, Reported):
            if isinstance(report := request.body, Breaker):
                self.consumptions.add(breaker_id(report))
            elif isinstance(report, Finding):
                self.idempotency_keys.add(report.idempotency_key)
            else:
                self.operations.add(report.reservation.key)
        elif isinstance(request, Registration):
            self.capabilities.add(request.body.capability_id)
            self.consumptions.add(authorization_id(request.body.issued))
        else:
            body = request.body
            self.capabilities.add(body.capability_id)
            if body.operation_id is not None:
                self.operations.add((body.capability_id, body.operation_id))
            if isinstance(body, Delegate):
                self.capabilities.add(body.child.capability_id)
            if isinstance(request, Exercise) and isinstance(request.priced, Priced):
                self.fences.update(filter(None, [request.priced.fence]))


class Store:
    """Nothing is cached between transactions, so any number of writers may share a database.

    If a call raises, whether it committed is unknown. Every request is idempotent: send it again.
    """

    def __init__(self, connection: Connection, policy: Policy) -> None:
        self._connection = connection
        self._policy = policy

    async def apply(
        self, requests: Sequence[Request], relay_lag: Callable[[], timedelta] = timedelta
    ) -> Books:
        wanted = Wanted()
        for request in requests:
            wanted.add(request)

        async def rules(books: Books) -> None:
            books.relay_lag = relay_lag()
            decide(books, requests)

        streams = {request.stream for request in requests}
        return await self._transact(streams, "lock_control_shared", wanted, rules)

    async def control(self, order: Order) -> Books:
        wanted = Wanted(consumptions={control.control_id(order.id)})
        if order.capability_id:
            wanted.capabilities.add(order.capability_id)
            # A holder never changes, so a stranger is turned away without stopping every writer.
            found = await tables.ACCOUNTS.load(
                self._connection, "load_accounts", wanted.capabilities
            )
            books = Books(self._policy, Tables(accounts=found), order.signed_at, control_seen=0)
            if control.authenticate(books, order):
                control.apply(books, order, control.Survey())
                return books
        if isinstance(order.change, Revoke):
            wanted.capabilities.add(order.change.capability_id)
        if isinstance(order.change, StopAllowance | Loosening):
            wanted.allowances.add(order.change.allowance_id)

        async def rules(books: Books) -> None:
            control.apply(books, order, await survey(self._connection, order.change, books.now))

        return await self._transact({CONTROL_STREAM}, "lock_control", wanted, rules)

    async def _transact(
        self,
        streams: Collection[int],
        control_lock: str,
        wanted: Wanted,
        rules: Callable[[Books], Awaitable[None]],
    ) -> Books:
        connection, tries = self._connection, 0
        while True:
            tries += 1
            try:
                async with connection.transaction(isolation="read_committed"):
                    # Each lock is a statement of its own. A read in the same statement would use
                    # a snapshot from before the wait, and so miss the freeze that it waited for.
                    heads = await connection.fetch(SQL["lock_streams"], streams)
                    await connection.execute(SQL[control_lock])
                    rows = await self._load(wanted)
                    rows.heads = {stream: Head(number, hash) for stream, number, hash in heads}
                    now, control_seen = await tables.read_clock_and_control(connection, rows)

                    books = Books(self._policy, rows.copy(), now, control_seen)
                    await rules(books)
                    await tables.save(connection, rows, books.rows, books.out.journal)
                return books
            except (asyncpg.UniqueViolationError, asyncpg.DeadlockDetectedError):
                # Another partition took a fence or an id first. Load it, and decide again.
                if tries == TRIES:
                    raise
            except asyncpg.LockNotAvailableError:
                # A stopped process must not hold up a freeze, nor its partition's next owner.
                await connection.execute(SQL["end_stalled_transactions"], LOCK_WAIT)
                if tries == TRIES:
                    raise

    async def _load(self, wanted: Wanted) -> Tables:
        connection, rows = self._connection, Tables()
        rows.operations = await tables.OPERATIONS.load(
            connection,
            "load_operations",
            [capability_id for capability_id, _ in wanted.operations],
            [operation_id for _, operation_id in wanted.operations],
            wanted.idempotency_keys,
        )
        capabilities = wanted.capabilities | {key[0] for key in rows.operations}
        rows.accounts = await tables.ACCOUNTS.load(connection, "load_accounts", capabilities)
        rows.consumptions = await tables.CONSUMPTIONS.load(
            connection, "load_consumptions", wanted.consumptions
        )

        # Other partitions change these too, so they are locked, in the order of their keys.
        fences = wanted.fences | {op.fence for op in rows.operations.values() if op.fence}
        rows.fences = await tables.FENCES.load(connection, "lock_fences", fences)
        allowances = wanted.allowances.union(*(row.allowances for row in rows.accounts.values()))
        rows.allowances = await tables.ALLOWANCES.load(connection, "lock_allowances", allowances)
        return rows
