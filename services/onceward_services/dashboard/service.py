"""The dashboard's process."""

from starlette.applications import Starlette

from onceward_services.home import Home
from onceward_services.lifecycle import Lifecycle
from onceward_services.web import serving


async def serve(home: Home, life: Lifecycle) -> None:
    settings = home.settings.dashboard
    async with serving(Starlette(), settings.host, settings.port):
        life.ready.set()
        await life.stopping.wait()
