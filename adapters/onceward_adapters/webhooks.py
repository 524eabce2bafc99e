"""Callbacks signed as the Standard Webhooks specification says, with HMAC-SHA256."""

import base64
import hmac
from datetime import datetime

from onceward_adapters.interface import BadAdapter, BadCallback, Callback

TOLERANCE_SECONDS = 300
MIN_SECRET_BYTES = 24


class WebhookKey:
    def __init__(self, secret: str) -> None:
        """`secret` is base64, with or without the prefix `whsec_`."""
        try:
            self._key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < MIN_SECRET_BYTES:
            raise BadAdapter(
                f"The callback secret must be at least {MIN_SECRET_BYTES} bytes, in base64. "
                "Make one with: openssl rand -base64 32"
            )

    def sign(self, message_id: str, sent_at: datetime, body: bytes) -> dict[str, str]:
        """The headers with which a provider sends `body`."""
        timestamp = str(int(sent_at.timestamp()))
        return {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": self._signature(message_id, timestamp, body),
        }

    def verify(self, callback: Callback) -> None:
        """Raises `BadCallback`."""
        message_id, timestamp, signatures = (
            callback.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
        )
        # A full stop in either would let the signed text be split in another way.
        is_readable = (message_id + timestamp + signatures).isascii() and "." not in message_id
        if not (message_id and is_readable and timestamp.isdigit() and len(timestamp) < 16):
            raise BadCallback("The headers webhook-id and webhook-timestamp are missing or wrong.")
        expected = self._signature(message_id, timestamp, callback.body)
        if not any(hmac.compare_digest(expected, given) for given in signatures.split()):
            raise BadCallback("The signature does not match.")
        if abs(callback.received_at.timestamp() - int(timestamp)) > TOLERANCE_SECONDS:
            raise BadCallback(f"The timestamp is more than {TOLERANCE_SECONDS} seconds from now.")

    def _signature(self, message_id: str, timestamp: str, body: bytes) -> str:
        mac = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        return "v1," + base64.b64encode(mac).decode()
