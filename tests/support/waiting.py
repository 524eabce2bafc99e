"""Waiting for a condition, never for a fixed time."""

import asyncio
import inspect
import time

PAUSE = 0.05


async def eventually(condition, timeout=60):
    """The first truthy value of `condition()`, which may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, condition, value, timeout)
        await asyncio.sleep(PAUSE)


def wait_until(condition, timeout=60):
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition, value, timeout)
        time.sleep(PAUSE)
    return value


def _check(deadline, condition, value, timeout):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        name = getattr(condition, "__qualname__", condition)
        raise AssertionError(f"{name} still gives {value!r} after {timeout} s")
