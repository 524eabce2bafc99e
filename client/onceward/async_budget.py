"""`AsyncBudget`: one capability, and any number of operations at once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, Self

import orjson
from pydantic import BaseModel

from onceward import issuing
from onceward.capability_file import CapabilityFile, PathLike
from onceward.connection import Connection
from onceward.errors import NoAnswer, Refused
from onceward.operation import ActionLike, AsyncOperation, Status
from onceward_schemas import commands
from onceward_schemas.action_types import type_of
from onceward_schemas.actions import check_action
from onceward_schemas.codes import Code, Invalid
from onceward_schemas.model import explained
from onceward_schemas.operations import Balance
from onceward_schemas.receipts import HolderMethod, RevocationMode
from onceward_schemas.replies import Reply

WAIT_SECONDS = 90.0
"""Long enough for the ledger to close an entry whose worker died, under default settings."""

ANSWER_SECONDS = 15.0
"""For a command that only the ledger has to answer."""


def _is_any(reply: Reply) -> bool:
    return True


def _needs_no_waiting(reply: Reply) -> bool:
    operation = reply.operation
    return operation is None or operation.has_ended or operation.awaits is not None


def _is_settled(reply: Reply) -> bool:
    return reply.operation is None or reply.operation.effect != "unknown"


class AsyncBudget:
    """Each call that is about an operation returns one, and may be repeated safely."""

    def __init__(self, file: CapabilityFile, connection: Connection | None = None) -> None:
        """Budgets may share a connection, which its maker then closes."""
        issued = file.require_issued()
        self.file = file
        self.capability_id = issued.capability.capability_id
        self._named: dict[str, Any] = {
            "capability_id": self.capability_id,
            "receipt_digest": issued.receipt.digest(),
        }
        self._prove = file.prover()
        self._types = {type_.name: type_ for type_ in file.deployment.action_types}
        self._connection = connection or Connection(file.deployment)
        self._owns_connection = connection is None

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        return cls(CapabilityFile.read(path))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._owns_connection:
            await self._connection.aclose()

    async def spend(
        self,
        action_type: str,
        action: ActionLike | BaseModel,
        *,
        id: str | None = None,
        wait: float = WAIT_SECONDS,
    ) -> AsyncOperation:
        """Run an action, and wait until it has ended or needs a person.

        With no `id`, the action's `once_per` fields give one. An action that doesn't fit its type
        isn't sent, and its answer is a code alone.
        """
        return await self._exercise("spend", action_type, action, id, wait)

    async def hold(
        self,
        action_type: str,
        action: ActionLike | BaseModel,
        *,
        id: str | None = None,
        wait: float = ANSWER_SECONDS,
    ) -> AsyncOperation:
        """Reserve an action's amount. Nothing is sent until `proceed`."""
        return await self._exercise("hold", action_type, action, id, wait)

    async def proceed(self, id: str, *, wait: float = WAIT_SECONDS) -> AsyncOperation:
        return await self._about(commands.Proceed, id, wait, until=_needs_no_waiting)

    async def cancel(self, id: str, *, wait: float = ANSWER_SECONDS) -> AsyncOperation:
        """Release an operation that hasn't entered. The answer says whether it was in time."""
        return await self._about(commands.Cancel, id, wait)

    async def operation(self, id: str, *, wait: float = ANSWER_SECONDS) -> AsyncOperation:
        """An operation as it stands now."""
        return await self._about(commands.Status, id, wait)

    async def settled(self, id: str, *, wait: float = WAIT_SECONDS) -> AsyncOperation:
        """Wait until an operation's effect is known: past any approval, and any reconciliation."""
        return await self._about(commands.Status, id, wait, until=_is_settled)

    async def status(self, *, wait: float = ANSWER_SECONDS) -> Status:
        """Raises `Refused` or `NoAnswer`."""
        reply = await self._connection.ask(commands.Status(**self._named), self._prove, wait)
        if reply and reply.refusal:
            raise Refused(reply.refusal)
        if reply is None or reply.balance is None:
            raise NoAnswer(self.file.deployment)
        return Status(self.capability_id, reply.balance, reply.stopped)

    async def balance(self, *, wait: float = ANSWER_SECONDS) -> Balance:
        return (await self.status(wait=wait)).balance

    async def delegate(
        self,
        budget: str,
        *,
        out: PathLike,
        name: str | None = None,
        allow: Sequence[str] = (),
        where: Sequence[str] = (),
        valid_for: timedelta | None = None,
        revocation: RevocationMode = "cascade",
        holder: HolderMethod = "ed25519-operation-proof",
        wait: float = ANSWER_SECONDS,
    ) -> CapabilityFile:
        """Move part of this budget to a new capability, for good.

        Its key is saved to `out` before anything is sent, and the same call again resumes from
        there. Raises `Invalid`, `Refused` or `NoAnswer`.
        """
        wish = issuing.Wish(budget, name, tuple(allow), tuple(where), valid_for, revocation, holder)
        return await issuing.delegate(self._connection, self.file, wish, out, wait)

    async def _exercise(
        self,
        kind: Literal["spend", "hold"],
        action_type: str,
        fields: ActionLike | BaseModel,
        id: str | None,
        wait: float,
    ) -> AsyncOperation:
        try:
            body = self._spend(kind, action_type, fields, id)
        except Invalid as error:
            return AsyncOperation.code_alone(id, error.refusal)
        until = _needs_no_waiting if kind == "spend" else _is_any
        reply = await self._connection.ask(body, self._prove, wait, until)

        async def again(id: str, corrected: ActionLike | None) -> AsyncOperation:
            action = body.action if corrected is None else corrected
            return await self._exercise(kind, action_type, action, id, wait)

        return replace(AsyncOperation.of(body.operation_id, reply), _again=again)

    def _spend(
        self,
        kind: Literal["spend", "hold"],
        action_type: str,
        fields: ActionLike | BaseModel,
        id: str | None,
    ) -> commands.Spend:
        action = build_action(action_type, fields)
        type_ = type_of(action, self._types)
        amount = type_.amount_of(action)
        if id is None:
            if (fence := type_.fence(action)) is None:
                raise Invalid(
                    Code.ID_REQUIRED,
                    f"{action_type} has no once_per fields, so give the operation an id that stays "
                    "the same when this step is run again.",
                )
            id = "op_" + fence[-32:]
        with explained():
            return commands.Spend(
                kind=kind, operation_id=id, action=action, amount=amount, **self._named
            )

    async def _about(
        self,
        command: type[commands.Proceed | commands.Cancel | commands.Status],
        id: str,
        wait: float,
        until: Callable[[Reply], bool] = _is_any,
    ) -> AsyncOperation:
        with explained():
            body = command(operation_id=id, **self._named)
        return AsyncOperation.of(id, await self._connection.ask(body, self._prove, wait, until))


def build_action(action_type: str, fields: ActionLike | BaseModel) -> dict[str, Any]:
    """A checked copy, so that what is signed can't change while it waits. Raises `Invalid`."""
    if isinstance(fields, BaseModel):
        fields = fields.model_dump(mode="json", by_alias=True, exclude_none=True)
    action = check_action({"action_type": action_type, **fields})
    if action["action_type"] != action_type:
        raise Invalid(Code.INVALID_ACTION, f"The action's own action_type isn't {action_type}.")
    copy: dict[str, Any] = orjson.loads(orjson.dumps(action))
    return copy
