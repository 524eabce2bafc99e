"""Makes a process of a service."""

import asyncio
import gc
import importlib
import signal
from pathlib import Path

import uvloop

from onceward_services.home import Home, SetupError
from onceward_services.lifecycle import Lifecycle, alongside, first_cause
from onceward_services.logs import log, start_logging


def run_service(role: str, ready_file: Path | None = None) -> None:
    start_logging(role)
    try:
        uvloop.run(_serve(role, ready_file))
    except BaseExceptionGroup as faults:
        if isinstance(cause := first_cause(faults), SetupError):
            raise cause from None
        raise
    log.info("stopped")


async def _serve(role: str, ready_file: Path | None) -> None:
    service = importlib.import_module(f"onceward_services.{role}.service")
    life = Lifecycle()
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, life.stopping.set)
    async with alongside(_announce(life, ready_file)):
        await service.serve(Home.from_environment(), life)


async def _announce(life: Lifecycle, ready_file: Path | None) -> None:
    await life.ready.wait()
    # A batch makes thousands of objects that die young. Spare the collector from scanning them,
    # and what start-up built, over and over.
    gc.freeze()
    gc.set_threshold(50_000)
    log.info("ready")
    if ready_file:
        await asyncio.to_thread(ready_file.touch)
