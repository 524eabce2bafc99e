"""Finds the operations that the timers must look at. It takes no lock: the rules check again."""

from collections.abc import Collection

from onceward_ledger.requests import Due
from onceward_ledger.store.database import SQL, Connection


async def find_due(connection: Connection, streams: Collection[int], each: int) -> list[Due]:
    """The longest overdue of each stream. An entered one's timer holds the time of this search."""
    return [
        Due(stream, (capability_id, operation_id), now if state == "provider_entered" else None)
        for stream, capability_id, operation_id, state, now in await connection.fetch(
            SQL["find_due"], streams, each
        )
    ]


async def find_reserved(connection: Connection, streams: Collection[int]) -> list[Due]:
    rows = await connection.fetch(SQL["find_reserved"], streams)
    return [
        Due(stream, (capability_id, operation_id)) for stream, capability_id, operation_id in rows
    ]
