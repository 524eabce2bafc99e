"""The control lane. It has its own topic and connections, so it never queues behind spends."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

from aiokafka import ConsumerRecord

from onceward import kafka
from onceward_ledger import intake
from onceward_ledger.requests import Order, Question
from onceward_ledger.store import views
from onceward_ledger.store.batches import Store
from onceward_ledger.store.database import Connection
from onceward_ledger.store.journal import Journal
from onceward_ledger.store.migrate import check_ledger
from onceward_schemas.canonical import digest
from onceward_schemas.control import ControlCommand
from onceward_schemas.events import CONTROL_STREAM
from onceward_schemas.replies import ControlReply
from onceward_services.home import Home
from onceward_services.writer.faults import is_outage, refusal_for
from onceward_services.writer.inbox import Inbox, Source
from onceward_services.writer.published import locate_streams
from onceward_services.writer.tenure import Desk, Tenure, Writer

WAITING_QUESTIONS = 64

Questions = asyncio.Queue[tuple[Question, ConsumerRecord]]


async def serve_control(tenure: Tenure) -> None:
    writer = tenure.writer
    async with writer.database.connect() as reading, tenure.open([CONTROL_STREAM]) as desk:
        inbox = Inbox(Source(tenure.consumer, tenure.partitions))
        questions = Questions(WAITING_QUESTIONS)
        await tenure.serve(
            desk,
            inbox,
            partial(_take_commands, writer, desk, inbox, questions),
            partial(_answer_questions, writer, desk, reading, questions),
        )


async def apply_directly(home: Home, command: ControlCommand) -> ControlReply:
    """Make a control change with no Kafka, on a writer's host. A relay publishes it later.

    Raises `Invalid` for a command that a writer would refuse to read.
    """
    policy = home.policy()
    order = intake.read_control(command.encode(), datetime.now(UTC), policy)
    assert isinstance(order, Order)
    # A change to a database that is behind would fork the record, and it admits nothing anyway.
    with suppress(*kafka.UNAVAILABLE):
        async with asyncio.timeout(1), home.database().connect(by_key=True) as connection:
            await locate_streams(home.settings, Journal(connection))
    async with home.database().connect(by_key=True) as connection:
        await check_ledger(connection, policy.state_domain, policy.partitions)
        [reply] = (await Store(connection, policy).control(order)).out.control_replies
    return reply


async def _take_commands(
    writer: Writer, desk: Desk, inbox: Inbox, questions: Questions
) -> NoReturn:
    while True:
        taken = await inbox.take()
        for record in taken.records:
            try:
                read = intake.read_control(record.value or b"", datetime.now(UTC), writer.policy)
                if isinstance(read, Order):
                    async with desk.deciding:
                        await desk.relay.submit(await desk.store.control(read))
                elif not questions.full():  # a dropped one is asked again; a freeze can't wait
                    questions.put_nowait((read, record))
            except Exception as error:
                _refuse(desk, record, error)
        inbox.mark_applied(taken)


async def _answer_questions(
    writer: Writer, desk: Desk, connection: Connection, questions: Questions
) -> NoReturn:
    while True:
        question, record = await questions.get()
        try:
            desk.answers.reply_to_operator(await views.answer(connection, writer.policy, question))
        except Exception as error:
            _refuse(desk, record, error)


def _refuse(desk: Desk, record: ConsumerRecord, error: Exception) -> None:
    if is_outage(error):
        raise error
    refusal = refusal_for(error, record)
    desk.answers.reply_to_operator(
        ControlReply(command=digest(record.value or b""), refusal=refusal)
    )
