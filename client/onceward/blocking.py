"""Runs the asynchronous client for callers that have no event loop, or a busy one."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class LoopThread:
    def __init__(self) -> None:
        self._started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._live()), name="onceward", daemon=True
        )
        self._thread.start()
        self._loop, self._closing = self._started.result()

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive()

    def submit(self, call: Coroutine[Any, Any, Result]) -> Future[Result]:
        if not self.is_open:
            call.close()
            raise RuntimeError("This client is closed, or was opened before a fork. Open another.")
        return asyncio.run_coroutine_threadsafe(call, self._loop)

    def run(self, call: Coroutine[Any, Any, Result]) -> Result:
        running = self.submit(call)
        try:
            return running.result()
        finally:
            running.cancel()  # on Ctrl-C, stop sending it

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _live(self) -> None:
        closing = asyncio.Event()
        self._started.set_result((asyncio.get_running_loop(), closing))
        await closing.wait()
