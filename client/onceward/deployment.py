"""Where a ledger is and how to recognise it. Nothing here is secret."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from onceward_schemas.action_types import ActionType
from onceward_schemas.model import Bytes32, Model, Name


class KafkaSettings(Model):
    model_config = ConfigDict(strict=False)

    bootstrap_servers: str
    """`host:port`, or several with commas between."""
    topic_prefix: Annotated[str, Field(max_length=100, pattern=r"^[A-Za-z0-9._-]*$")] = "onceward."
    session_timeout_ms: Annotated[int, Field(ge=1000)] = 10_000
    """How long a silent writer or worker keeps its partitions."""

    def client_options(self) -> dict[str, Any]:
        """How every aiokafka client reaches the brokers."""
        servers = [server.strip() for server in self.bootstrap_servers.split(",")]
        return {"bootstrap_servers": servers}


class Deployment(Model):
    state_domain: Name
    partitions: Annotated[int, Field(ge=1)]
    kafka: KafkaSettings
    ledger_keys: tuple[Bytes32, ...]
    sealing_key: Bytes32
    action_types: tuple[ActionType, ...]
