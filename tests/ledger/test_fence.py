"""P6: one invoice enters once, under any operation id or capability."""

import pytest

from onceward_schemas.codes import Code


def pay(ledger, stream=0):
    return ledger.spend(ledger.issue(stream=stream), 60, invoice="INV-1")


def declined(ledger):
    entry = ledger.admit(pay(ledger))
    ledger.commit(entry, "ruled_out")
    return entry.operation


def alerts(ledger, operation):
    return ledger.history(operation)[-1].alerts


@pytest.mark.parametrize(
    ("befall", "is_free"),
    [
        pytest.param(lambda ledger, op: None, False, id="reserved"),
        pytest.param(lambda ledger, op: ledger.admit(op), False, id="entered"),
        pytest.param(lambda ledger, op: ledger.commit(ledger.admit(op)), False, id="executed"),
        pytest.param(lambda on, op: on.commit(on.admit(op), "unknown"), False, id="unknown"),
        pytest.param(lambda on, op: on.commit(on.admit(op), "ruled_out"), True, id="declined"),
        pytest.param(lambda on, op: on.never_sent(on.admit(op)), True, id="never sent"),
        pytest.param(lambda ledger, op: ledger.cancel(op), True, id="cancelled"),
        pytest.param(lambda ledger, op: ledger.withdraw(op), True, id="withdrawn"),
    ],
)
def test_p6_only_ruling_its_holder_out_frees_the_fence(ledger, befall, is_free):
    first = pay(ledger)
    befall(ledger, first)
    second = pay(ledger, stream=1)

    assert second.code == (None if is_free else Code.ACTION_FENCED)
    assert is_free or first.id in second.record.detail


def test_a_refused_spend_neither_takes_nor_frees_the_fence(ledger):
    assert ledger.spend(ledger.issue(1), 60, invoice="INV-1").state == "refused"
    assert pay(ledger).state == "reserved"
    ledger.cancel(pay(ledger))
    assert pay(ledger).code == Code.ACTION_FENCED


def test_p6_a_late_confirmation_stops_the_retry_at_admit_and_closes_the_fence(ledger):
    first = declined(ledger)
    retry = pay(ledger, stream=1)
    ledger.find(first, "confirmed")

    assert alerts(ledger, first) == ("finding_contradicted",)
    assert ledger.admit(retry).code == Code.ACTION_FENCED
    assert ledger.sums(retry.agent) == (0, 0)
    assert pay(ledger).code == Code.ACTION_FENCED


def test_p6_a_closed_fence_stays_closed_when_the_retry_is_declined(ledger):
    first = declined(ledger)
    retry = ledger.admit(pay(ledger, stream=1))
    ledger.find(first, "confirmed")
    ledger.commit(retry, "ruled_out")
    assert pay(ledger).code == Code.ACTION_FENCED


@pytest.mark.parametrize("retry_first", [True, False])
def test_a_second_confirmation_is_recorded_with_an_alert(stored, retry_first):
    first = declined(stored)
    retry = stored.admit(pay(stored, stream=1))
    acts = [lambda w: w.commit(retry), lambda w: w.find(first, "confirmed")]
    operations = [retry.operation, first]
    if not retry_first:
        acts.reverse()
        operations.reverse()

    assert stored.race(*acts) == [None, None]
    assert ["effect_duplicated" in alerts(stored, each) for each in operations] == [False, True]
    assert {stored.status(each).record.effect for each in operations} == {"confirmed"}


@pytest.mark.parametrize("streams", [(0, 1), (1, 0)])
@pytest.mark.parametrize("row_exists", [False, True])
def test_p6_of_two_partitions_that_race_for_a_fence_one_wins(stored, streams, row_exists):
    if row_exists:
        stored.cancel(pay(stored))
    agents = [stored.issue(stream=stream) for stream in streams]
    won, lost = stored.race(*(lambda w, a=a: w.spend(a, 60, invoice="INV-1") for a in agents))

    assert (won.outcome, lost.outcome) == (("reserved", None), ("refused", Code.ACTION_FENCED))
    assert stored.steps(lost) == ["refused"]
    assert stored.sums(lost.agent) == (0, 0)


def test_p6_an_admit_that_waited_for_a_confirmation_sees_it(stored):
    first = declined(stored)
    retry = pay(stored, stream=1)
    _, attempt = stored.race(lambda w: w.find(first, "confirmed"), lambda w: w.admit(retry))
    assert attempt.code == Code.ACTION_FENCED
