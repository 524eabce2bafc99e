"""An event loop whose time is virtual, and whose processes can be paused and killed."""

import asyncio
import contextvars
import selectors

_PROCESS = contextvars.ContextVar("process", default=None)


class _Skipper(selectors.SelectSelector):
    """Instead of waiting, it moves the clock."""

    now = 0.0
    _turns = 0

    def select(self, timeout=None):
        assert timeout is not None, "Every task waits, and no timer is set."
        # Each turn takes some time, as on a real clock. Otherwise a wait for the last rounding
        # error of a deadline would end at once, and be made again for ever.
        self.now += max(timeout, 1e-7)
        self._turns += 1
        assert self._turns < 200_000, "Some task spins."
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipper = _Skipper()
        self.processes = []
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.now

    def call_soon(self, callback, *args, context=None):
        """Each step of each task comes through here, so this is where a process stands still."""
        if context is not None and (process := context.get(_PROCESS)):
            return super().call_soon(process.run, callback, args, context, context=context)
        return super().call_soon(callback, *args, context=context)


class Process:
    """A killed one runs no further line, not even a `finally`. Its timers fire when it resumes."""

    def __init__(self):
        self.is_dead = False
        self.traps = {}
        """By the name of a step, what happens when the process next reaches it."""
        self._loop = asyncio.get_running_loop()
        self._loop.processes.append(self)
        self._is_running = True
        self._put_off = []
        self._tasks = []
        self._context = contextvars.Context()
        self._context.run(_PROCESS.set, self)

    @property
    def is_running(self):
        return self._is_running

    def spawn(self, coroutine):
        task = self._loop.create_task(coroutine, context=self._context.copy())
        self._tasks.append(task)
        return task

    def deliver(self, callback, *args):
        self._loop.call_soon(callback, *args, context=self._context.copy())

    def run(self, callback, args, context):
        if self._is_running:
            callback(*args)
        else:
            self._put_off.append((callback, args, context))

    async def reach(self, step):
        if trap := self.traps.pop(step, None):
            trap()
            await asyncio.sleep(0)

    def pause(self):
        self._is_running = False

    def kill(self):
        self._is_running, self.is_dead = False, True

    def resume(self):
        if not self.is_dead:
            self.release()

    def release(self):
        """Let even a dead one run, so that its tasks can be cancelled when the run is over."""
        self._is_running = True
        put_off, self._put_off = self._put_off, []
        for callback, args, context in put_off:
            self._loop.call_soon(callback, *args, context=context)

    def crashes(self):
        """The exceptions that ended its tasks."""
        ended = (task for task in self._tasks if task.done() and not task.cancelled())
        return [task.exception() for task in ended if task.exception()]
