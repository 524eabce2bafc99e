import os

import pytest

from onceward_adapters.loading import load_adapter
from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
async def load():
    """`load_adapter`, closing at the end of the test whatever it made."""
    made = []

    def load(kind, **options):
        made.append(load_adapter(kind, options))
        return made[-1]

    yield load
    for adapter in made:
        await adapter.close()


@pytest.fixture
def set_environment(monkeypatch):
    def set_environment(variables):
        for name in [name for name in os.environ if name.startswith(("AWS_", "STRIPE_"))]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_environment
