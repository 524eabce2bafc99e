"""Publishes the journal in order (P7), and only then lets entries and answers go out (P2).

It goes by each stream's gapless numbers, never by time or by a sequence, so the order in which
transactions began or committed can't make it skip an event.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta
from typing import NoReturn

from onceward import kafka
from onceward.topics import Topics
from onceward_ledger.rules.books import Books, JournalRow
from onceward_ledger.store.journal import Journal, Mark
from onceward_services.writer.answers import Answers

WAITING_BATCHES = 4
CATCH_UP_EVENTS = 256
IDLE_SECONDS = 0.5


class Relay:
    def __init__(
        self,
        journal: Journal,
        producer: kafka.Producer,
        topics: Topics,
        marks: Mapping[int, Mark],
        answers: Answers,
    ) -> None:
        self._journal = journal
        self._producer = producer
        self._topics = topics
        self._answers = answers
        self._marks = dict(marks)
        self._saved_marks: dict[int, Mark] = {}
        self._batches: asyncio.Queue[Books] = asyncio.Queue(WAITING_BATCHES)
        self._waiting_since: deque[float] = deque()

    def lag(self) -> timedelta:
        """How long the oldest unpublished batch has waited."""
        waited = time.monotonic() - self._waiting_since[0] if self._waiting_since else 0
        return timedelta(seconds=waited)

    async def submit(self, books: Books) -> None:
        """Take a committed batch. It blocks while the outcome topics are behind."""
        self._waiting_since.append(time.monotonic())
        await self._batches.put(books)

    async def drain(self) -> None:
        await self._batches.join()

    async def catch_up(self) -> None:
        """Publish what others left in the journal: an earlier owner, or a direct freeze."""
        heads = await self._journal.heads()
        await self._publish({stream: heads[stream] for stream in self._marks}, [])

    async def run(self) -> NoReturn:
        saved_at = time.monotonic()
        while True:
            try:
                async with asyncio.timeout(IDLE_SECONDS):
                    first = await self._batches.get()
            except TimeoutError:
                await self.catch_up()
            else:
                await self._relay(first)
            if time.monotonic() - saved_at >= IDLE_SECONDS:
                saved_at = time.monotonic()
                await self._save_marks()

    async def _relay(self, first: Books) -> None:
        batches = [first, *(self._batches.get_nowait() for _ in range(self._batches.qsize()))]
        # Up to the head, not just our own events: a repeat's answer rests on an earlier event.
        heads = {s: head.number for books in batches for s, head in books.rows.heads.items()}
        await self._publish(heads, [row for books in batches for row in books.out.journal])
        for books in batches:
            self._answers.send(books.out)
            self._waiting_since.popleft()
            self._batches.task_done()

    async def _publish(self, heads: Mapping[int, int], at_hand: list[JournalRow]) -> None:
        rows = {(row.stream, row.number): row for row in at_hand}
        while behind := [s for s, head in heads.items() if self._marks[s].number < head]:
            runs = [await self._next_run(stream, heads[stream], rows) for stream in behind]
            async with asyncio.TaskGroup() as group:
                for run in runs:
                    group.create_task(self._send(run))

    async def _next_run(
        self, stream: int, head: int, at_hand: Mapping[tuple[int, int], JournalRow]
    ) -> list[JournalRow]:
        """The events that follow the stream's mark: from memory if we made them, else Postgres."""
        published = self._marks[stream].number
        run: list[JournalRow] = []
        while row := at_hand.get((stream, published + len(run) + 1)):
            run.append(row)
        return run or await self._journal.read(
            stream, published, min(head, published + CATCH_UP_EVENTS)
        )

    async def _send(self, run: list[JournalRow]) -> None:
        last = run[-1]
        records = [(None, row.event) for row in run]
        offset = await self._producer.send(self._topics.stream(last.stream), records)
        self._marks[last.stream] = Mark(last.number, offset)

    async def _save_marks(self) -> None:
        if self._marks != self._saved_marks:
            self._saved_marks = dict(self._marks)
            await self._journal.save_marks(self._saved_marks)
