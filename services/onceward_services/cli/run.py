"""`onceward run`: one service, in the foreground."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from onceward_services.cli import output

app = typer.Typer()


class Role(StrEnum):
    """Each is a package of `onceward_services` with a `service.serve`."""

    WRITER = auto()
    WORKER = auto()
    GATEWAY = auto()
    DASHBOARD = auto()


@app.command(epilog=output.examples("onceward run writer", "onceward run worker"))
def run(
    role: Role,
    ready_file: Annotated[
        Path | None, typer.Option(help="Create this file once the service is serving.")
    ] = None,
) -> None:
    """Run one service in the foreground. On SIGTERM it finishes what it holds, and stops."""
    from onceward_services.foreground import run_service

    run_service(role, ready_file)
