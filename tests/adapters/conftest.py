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
