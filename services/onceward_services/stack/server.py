"""What Postgres and Kafka have in common as processes."""

import signal
from abc import ABC, abstractmethod
from pathlib import Path

from onceward_services.home import SetupError
from onceward_services.stack.process import Daemon

_STOP_SECONDS = 60


class Server(ABC):
    """Keeps its data in `root/ROLE`, and its log in `root/logs`."""

    role: str
    stop_signal = signal.SIGTERM

    def __init__(self, root: Path) -> None:
        self.folder = root.absolute() / self.role
        self.daemon = Daemon(root.absolute(), self.role)

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        return self.daemon.pid

    def start(self) -> None:
        """Start it unless it is running, and return when it answers. Raises `SetupError`."""
        if self.pid is not None:
            try:
                return self.daemon.wait_until(self._answers)
            except SetupError:
                if self.pid is not None:
                    raise
                # It had been killed, and was only on its way out.
        self._spawn()
        return self.daemon.wait_until(self._answers)

    def stop(self) -> None:
        self.daemon.ask_to_stop(self.stop_signal)
        self.daemon.wait_or_kill(_STOP_SECONDS)

    def kill(self) -> None:
        """SIGKILL. Returns when the process has gone."""
        self.daemon.kill()

    @abstractmethod
    def _spawn(self) -> None: ...

    @abstractmethod
    def _answers(self) -> bool: ...
