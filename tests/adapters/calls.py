"""What a worker would hand an adapter."""

import secrets
from datetime import UTC, datetime

from onceward_adapters import Call, Callback
from onceward_schemas.money import Amount

PAYMENT = {
    "action_type": "payment.release.1",
    "payment_instruction_id": "INV-1042",
    "amount": "800.00",
    "currency": "USD",
    "beneficiary_account": "sha256:" + "0" * 64,
    "memo": "Café",
}


def new_call(amount="800.00 USD"):
    amount = Amount.parse(amount) if isinstance(amount, str) else amount
    return Call("op-1", f"ow3-{secrets.token_hex(24)}", amount, datetime.now(UTC))


def callback(headers, body):
    return Callback({n.lower(): v for n, v in headers.items()}, body, datetime.now(UTC))


async def run(adapter, action=PAYMENT, call=None):
    call = call or new_call()
    return await adapter.execute(await adapter.prepare(action, call), call)
