"""The gateway's process."""

from fastapi import FastAPI

from onceward_services.home import Home
from onceward_services.lifecycle import Lifecycle
from onceward_services.web import serving


async def serve(home: Home, life: Lifecycle) -> None:
    settings = home.settings.gateway
    async with serving(FastAPI(), settings.host, settings.port):
        life.ready.set()
        await life.stopping.wait()
