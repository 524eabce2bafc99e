"""The spending lane: commands, workers' reports and timers, decided in batches."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from aiokafka import ConsumerRecord, TopicPartition

from onceward import kafka
from onceward.topics import partition_of
from onceward_ledger import intake
from onceward_ledger.requests import Commanded, Request
from onceward_schemas.canonical import digest
from onceward_schemas.codes import Code, Invalid, Refusal
from onceward_schemas.replies import Reply
from onceward_services import metrics
from onceward_services.logs import log
from onceward_services.writer.faults import FAILED, is_outage, refusal_for
from onceward_services.writer.inbox import Inbox, Source, appended_at
from onceward_services.writer.measures import count_batch, measure_exposure
from onceward_services.writer.tenure import Desk, Tenure, Writer
from onceward_services.writer.timers import run_timers

READ_AT_ONCE = 32
FLOOD = 100_000
OVERLOADED = Refusal(Code.OVERLOADED, "The ledger is too far behind to read this. Send it again.")


async def serve_spending(tenure: Tenure) -> None:
    writer, streams = tenure.writer, [tp.partition for tp in tenure.partitions]
    topic = writer.topics.reports
    async with (
        kafka.consumer(writer.settings.kafka, group=writer.topics.group(topic)) as consumer,
        writer.database.connect(by_key=True) as schedule,
        tenure.open(streams) as desk,
    ):
        # Reports come first, so that a backlog of new work never starves work under way.
        reports = Source(consumer, [TopicPartition(topic, stream) for stream in streams])
        consumer.assign(reports.partitions)
        inbox = Inbox(reports, Source(tenure.consumer, tenure.partitions))
        metrics.RELAY_LAG.set_function(lambda: desk.relay.lag().total_seconds())
        await tenure.serve(
            desk,
            inbox,
            partial(_decide_batches, writer, desk, inbox),
            partial(measure_exposure, writer.database, streams),
            partial(
                run_timers,
                schedule,
                streams,
                partial(_apply, desk),
                partial(inbox.catch_up, reports),
            ),
        )


async def _decide_batches(writer: Writer, desk: Desk, inbox: Inbox) -> NoReturn:
    while True:
        batch = await inbox.take()
        metrics.QUEUE_LAG.set(time.time() - min(record.timestamp for record in batch) / 1000)
        requests: list[Request] = []
        for start in range(0, len(batch), READ_AT_ONCE):
            if start:
                await asyncio.sleep(0)  # the control lane and the relay share this thread
            requests += _read(writer, desk, inbox, batch[start : start + READ_AT_ONCE])
        if requests:
            await _apply(desk, requests)
        inbox.mark_applied(batch)
        metrics.QUEUE_LAG.set(0)


def _read(
    writer: Writer, desk: Desk, inbox: Inbox, batch: Sequence[ConsumerRecord]
) -> list[Request]:
    """The records that parse and are authentic. The others are refused here."""
    requests: list[Request] = []
    refusals = []
    reports = writer.topics.reports
    for record in batch:
        data, stream = record.value or b"", record.partition
        if record.topic != reports and _must_shed(writer, inbox, record):
            metrics.REFUSED_MESSAGES.labels(record.topic, OVERLOADED.code).inc()
            refusals.append((stream, Reply(command=digest(data), refusal=OVERLOADED)))
            continue
        try:
            if record.topic == reports:
                requests.append(
                    intake.read_report(data, stream, appended_at(record), writer.policy)
                )
            else:
                command = intake.read_command(data, stream, appended_at(record), writer.policy)
                _check_partition(command.body.capability_id, stream, writer.policy.partitions)
                requests.append(command)
        except Exception as error:
            refusal = refusal_for(error, record)
            if record.topic != reports:
                refusals.append((stream, Reply(command=digest(data), refusal=refusal)))
    desk.answers.reply(refusals)
    return requests


def _must_shed(writer: Writer, inbox: Inbox, record: ConsumerRecord) -> bool:
    """Even a recorded refusal costs a signature check. A flood would leave no time to work."""
    age = time.time() - record.timestamp / 1000
    return age > writer.policy.limits.command_age_seconds and inbox.behind(record) > FLOOD


def _check_partition(capability_id: str, stream: int, partitions: int) -> None:
    if stream != (right := partition_of(capability_id, partitions)):
        raise Invalid(
            Code.WRONG_PARTITION,
            f"Send this to partition {right}: key it by its capability id, hashed with murmur2 "
            "(for librdkafka, set partitioner=murmur2_random).",
        )


async def _apply(desk: Desk, requests: Sequence[Request]) -> None:
    """One transaction. If that fails on its data, one for each request, to skip the culprit."""
    try:
        async with desk.deciding:
            started = time.monotonic()
            books = await desk.store.apply(requests, desk.relay.lag)
            count_batch(books, len(requests), time.monotonic() - started)
            await desk.relay.submit(books)
    except Exception as error:
        if is_outage(error):
            raise
        if len(requests) > 1:
            for request in requests:
                await _apply(desk, [request])
            return
        [culprit] = requests
        log.exception("skipped a request", kind=type(culprit).__name__, stream=culprit.stream)
        if isinstance(culprit, Commanded):
            desk.answers.reply([(culprit.stream, Reply(command=culprit.digest, refusal=FAILED))])
