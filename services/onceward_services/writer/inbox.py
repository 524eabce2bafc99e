"""Records that have arrived, in order of priority, and the offsets of those that are applied."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

BATCH_RECORDS = 512
BATCH_BYTES = 2 * 1024 * 1024
COMMIT_SECONDS = 1
CATCH_UP_SECONDS = 0.01


def appended_at(record: ConsumerRecord) -> datetime:
    return datetime.fromtimestamp(record.timestamp / 1000, UTC)


def _size(record: ConsumerRecord) -> int:
    size: int = record.serialized_key_size + record.serialized_value_size
    for name, value in record.headers:
        size += len(name) + len(value or b"")
    return size


@dataclass(slots=True)
class Source:
    consumer: AIOKafkaConsumer
    partitions: Sequence[TopicPartition]
    waiting: deque[ConsumerRecord] = field(default_factory=deque)
    waiting_bytes: int = 0
    committed: dict[TopicPartition, int] = field(default_factory=dict)

    @property
    def has_room(self) -> bool:
        return len(self.waiting) < BATCH_RECORDS and self.waiting_bytes < BATCH_BYTES


class Inbox:
    """Earlier sources are served first."""

    def __init__(self, *sources: Source) -> None:
        self._sources = sources
        self._applied: dict[TopicPartition, int] = {}
        self._fetched: dict[TopicPartition, int] = {}
        self._ends: dict[TopicPartition, int] = {}
        self._changed = asyncio.Condition()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for source in self._sources:
                group.create_task(self._fetch(source))
            while True:
                await asyncio.sleep(COMMIT_SECONDS)
                await self.commit()

    async def take(self) -> list[ConsumerRecord]:
        """Whatever has arrived, up to the bounds. It waits only while there is nothing."""
        batch: list[ConsumerRecord] = []
        size = 0
        async with self._changed:
            await self._changed.wait_for(lambda: any(source.waiting for source in self._sources))
            for source in self._sources:
                while source.waiting and len(batch) < BATCH_RECORDS and size < BATCH_BYTES:
                    batch.append(record := source.waiting.popleft())
                    size += (taken := _size(record))
                    source.waiting_bytes -= taken
            self._changed.notify_all()
        return batch

    def behind(self, record: ConsumerRecord) -> int:
        """How many records followed this one on its partition, when we last fetched."""
        end: int = self._ends.get((record.topic, record.partition), 0) - record.offset
        return end

    def mark_applied(self, batch: Sequence[ConsumerRecord]) -> None:
        """Call only after the transaction has committed."""
        latest = {(record.topic, record.partition): record.offset + 1 for record in batch}
        self._applied.update({TopicPartition(*key): offset for key, offset in latest.items()})

    async def catch_up(self, source: Source) -> None:
        """Return once all that is on the source's partitions now has been applied."""
        ends = await source.consumer.end_offsets(source.partitions)
        for partition, end in ends.items():
            # The last offsets may hold no record, so go by what was fetched before the end.
            while await source.consumer.position(partition) < end:  # noqa: ASYNC110
                await asyncio.sleep(CATCH_UP_SECONDS)
            fetched = min(end, self._fetched.get(partition, 0))
            while self._applied.get(partition, 0) < fetched:  # noqa: ASYNC110
                await asyncio.sleep(CATCH_UP_SECONDS)

    async def commit(self) -> None:
        for source in self._sources:
            offsets = {tp: self._applied[tp] for tp in source.partitions if tp in self._applied}
            if offsets != source.committed:
                # In a rebalance this fails. The next owner repeats some work, to no effect.
                with suppress(CommitFailedError, IllegalStateError):
                    await source.consumer.commit(offsets)
                    source.committed = offsets

    async def _fetch(self, source: Source) -> None:
        while True:
            fetched = await source.consumer.getmany(*source.partitions, timeout_ms=60_000)
            for partition, records in fetched.items():
                self._fetched[partition] = records[-1].offset + 1
                self._ends[partition] = source.consumer.highwater(partition) or 0
            async with self._changed:
                for records in fetched.values():
                    source.waiting.extend(records)
                    source.waiting_bytes += sum(map(_size, records))
                self._changed.notify_all()
                await self._changed.wait_for(lambda: source.has_room)
