"""The topics that a deployment needs, and the settings that its promises rest on."""

from dataclasses import dataclass

from aiokafka.admin import NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from onceward import kafka
from onceward.topics import Topics
from onceward_services.home import SetupError
from onceward_services.settings import Settings

HOUR_MS = 3_600_000


@dataclass(frozen=True, slots=True)
class TopicSpec:
    name: str
    partitions: int
    config: dict[str, str]


def required_topics(settings: Settings) -> list[TopicSpec]:
    topics, partitions = Topics(settings.kafka.topic_prefix), settings.partitions
    kept = _config(retention_ms=-1) | {"retention.bytes": "-1"}
    inbound = _config(retention_ms=7 * 24 * HOUR_MS)
    # Kafka deletes whole segments only, so these must roll as often as they expire.
    brief = _config(retention_ms=HOUR_MS) | {"segment.ms": str(HOUR_MS)}
    return [
        TopicSpec(topics.commands, partitions, inbound),
        TopicSpec(topics.reports, partitions, inbound),
        TopicSpec(topics.replies, partitions, brief),
        TopicSpec(topics.outcomes, partitions, kept),
        TopicSpec(topics.control, 1, inbound),
        TopicSpec(topics.control_replies, 1, brief),
        TopicSpec(topics.control_outcomes, 1, kept),
        *(TopicSpec(topics.work(name), partitions, brief) for name in settings.adapters),
        *(TopicSpec(topics.entries(name), partitions, brief) for name in settings.adapters),
    ]


def _config(retention_ms: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(retention_ms),
        "message.timestamp.type": "LogAppendTime",  # a message's age is not its sender's to claim
        "unclean.leader.election.enable": "false",
    }


async def create_topics(settings: Settings) -> None:
    """Make the topics that are missing, and check the partition counts of the others."""
    specs = required_topics(settings)
    async with kafka.admin(settings.kafka) as admin:
        described = await admin.describe_topics([spec.name for spec in specs])
        found = {topic["topic"]: len(topic["partitions"]) for topic in described}
        for spec in specs:
            if found.get(spec.name, 0) not in (0, spec.partitions):
                raise SetupError(
                    f"The topic {spec.name} has {found[spec.name]} partitions, and must have "
                    f"{spec.partitions}. Check `partitions` in the settings."
                )
        if not (missing := [spec for spec in specs if not found.get(spec.name)]):
            return
        replicas = min(3, len((await admin.describe_cluster())["brokers"]))
        in_sync = {"min.insync.replicas": str(min(2, replicas))}
        response = await admin.create_topics(
            [
                NewTopic(spec.name, spec.partitions, replicas, topic_configs=spec.config | in_sync)
                for spec in missing
            ]
        )
    for topic, code, message in response.topic_errors:  # aiokafka raises none of these
        if code not in (0, TopicAlreadyExistsError.errno):
            error: KafkaError = for_code(code)(f"Can't create {topic}: {message}")
            raise error


async def require_topics(settings: Settings, names: list[str]) -> None:
    """Raises as in an outage while any is missing: a writer is about to make it."""
    async with kafka.admin(settings.kafka) as admin:
        if missing := set(names) - set(await admin.list_topics()):
            raise KafkaError(f"Waiting for the topic {min(missing)}")
