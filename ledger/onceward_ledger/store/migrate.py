"""Brings a database's schema up to date, and ties it to one ledger."""

import asyncpg

from onceward_ledger.store.database import FILES, SQL, Connection, WrongDatabase

MIGRATIONS = {
    int(file.name[:4]): file
    for file in (FILES / "migrations").iterdir()
    if file.name.endswith(".sql")
}


async def schema_version(connection: Connection) -> int:
    if await connection.fetchval("SELECT to_regclass('migrations') IS NULL"):
        return 0
    version: int = await connection.fetchval("SELECT coalesce(max(version), 0) FROM migrations")
    return version


async def migrate(connection: Connection, state_domain: str, partitions: int) -> None:
    """Safe to run from several processes at once. It writes nothing if there is nothing to do."""
    try:
        if await schema_version(connection) < max(MIGRATIONS):
            await _apply_migrations(connection, state_domain, partitions)
        await check_ledger(connection, state_domain, partitions)
    except asyncpg.InsufficientPrivilegeError as error:
        raise WrongDatabase(
            f"This role can't set the schema up ({error.args[0]}). Run `onceward migrate "
            "--writer-role NAME` as the schema's owner."
        ) from None


async def _apply_migrations(connection: Connection, state_domain: str, partitions: int) -> None:
    async with connection.transaction():
        await connection.execute("SET LOCAL lock_timeout = 0")
        await connection.execute(SQL["lock_migrations"])
        await connection.execute("CREATE TABLE IF NOT EXISTS migrations (version int PRIMARY KEY)")
        applied = await schema_version(connection)
        for version in sorted(MIGRATIONS)[applied:]:
            await connection.execute(MIGRATIONS[version].read_text())
            await connection.execute("INSERT INTO migrations VALUES ($1)", version)
        await connection.execute(SQL["pin_ledger"], state_domain, partitions)


async def check_ledger(connection: Connection, state_domain: str, partitions: int) -> None:
    version = await schema_version(connection)
    if version != max(MIGRATIONS):
        raise WrongDatabase(
            f"The database's schema is version {version}, and this Onceward needs "
            f"{max(MIGRATIONS)}. Run the same release everywhere, and its `onceward migrate`."
        )
    [pinned] = await connection.fetch(SQL["read_ledger"])
    for name, wanted in (("state_domain", state_domain), ("partitions", partitions)):
        if pinned[name] != wanted:
            raise WrongDatabase(
                f"The database was made with {name} = {pinned[name]!r}, which can't change. "
                f"Set that in place of {wanted!r}, or use another database."
            )
