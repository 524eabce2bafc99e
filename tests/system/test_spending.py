"""The main job, through real processes."""

import asyncio

from onceward_schemas.actions import action_digest
from onceward_schemas.canonical import digest
from tests.support.provider import Drop, Hang
from tests.support.system import PAYMENT, payment


async def test_a_spend_reaches_the_provider_and_its_result_comes_back(system):
    budget, action = await system.issue("2500.00 USD"), payment("800.00")

    op = await budget.spend(PAYMENT, action)

    assert (op.state, op.effect, op.next, op.amount) == ("executed", "confirmed", "done", 80000)
    assert op.result["id"] == op.provider_ref
    assert (op.balance.consumed, op.balance.remaining) == (80000, 170000)
    assert await system.steps(budget, op.operation_id) == [
        "reserved",
        "provider_entered",
        "executed",
    ]
    assert await budget.spend(PAYMENT, action) == op
    assert len(system.requests_for(action)) == 1


async def test_p2_the_signed_action_is_sent_only_after_its_entry_is_stored_and_published(system):
    budget, action = await system.issue(), payment()
    system.provider.script(hang := Hang())
    seen = len(system.provider.requests)

    spending = asyncio.create_task(budget.spend(PAYMENT, action, id="first"))
    await asyncio.to_thread(system.provider.wait_for, seen + 1)

    [row] = await system.sql(
        "SELECT state, action_digest FROM operations WHERE capability_id = $1", budget.capability_id
    )
    [request] = system.requests_for(action)
    assert row["state"] == "provider_entered"
    assert await system.steps(budget, "first") == ["reserved", "provider_entered"]
    assert digest(request.body) == row["action_digest"]
    assert row["action_digest"] == action_digest({"action_type": PAYMENT, **action})
    hang.release()
    assert (await spending).state == "executed"


async def test_f1_p3_a_lost_answer_stays_charged_and_is_never_sent_again(system):
    budget, action = await system.issue("2500.00 USD"), payment("800.00")
    system.provider.script(Drop())

    lost = await budget.spend(PAYMENT, action)
    again = await budget.spend(PAYMENT, action)
    larger = await budget.spend(PAYMENT, payment("1800.00"))

    assert (lost.state, lost.effect, lost.next) == ("indeterminate", "unknown", "wait")
    assert lost.balance.remaining == 170000
    assert again == lost
    assert len(system.requests_for(action)) == 1
    assert (larger.state, larger.code) == ("refused", "capability_budget_exceeded")
    assert "1,700.00 USD" in larger.message
