"""One replay, of a record that has ended or of one that goes on."""

from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime

from onceward.deployment import Deployment
from onceward.streams import Alarm, EventReader, Junk, SignedEvent
from onceward_services.review.audit.run import Problem
from onceward_services.review.replay.history import Cast, History, Selection
from onceward_services.review.replay.report import Report
from onceward_services.review.sources import OnProgress, Source, read


async def replay(source: Source, selection: Selection, on_progress: OnProgress) -> Report:
    """A broken record is told as far as it was read, and the report says so."""
    history, problem, last = History(selection), None, None
    try:
        async with aclosing(read(source, on_progress)) as events:
            async for signed in events:
                history.add(signed.event)
                last = max(last or signed.event.at, signed.event.at)
    except Alarm as alarm:
        problem = Problem.of(alarm)
    return Report(history, source, problem, selection.until or last or datetime.now(UTC))


async def tail(
    deployment: Deployment,
    cast: Cast,
    last: int,
    show: Callable[[SignedEvent], None],
    on_junk: Callable[[Junk], None],
    on_caught_up: Callable[[], None],
) -> None:
    """Show the last few events, and then each new one. Ends only by raising `Alarm`."""
    recent: deque[SignedEvent] = deque(maxlen=last)
    is_live = False

    def on_current() -> None:
        nonlocal is_live
        if not is_live:
            is_live = True
            for signed in recent:
                show(signed)
            on_caught_up()

    reader = EventReader(deployment, lambda junk: on_junk(junk) if is_live else None)
    async with aclosing(reader.follow(on_current)) as events:
        async for signed in events:
            if cast.concerns(signed.event):
                (show if is_live else recent.append)(signed)
