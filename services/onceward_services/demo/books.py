"""The end of the story: the supplier's own list of orders, beside the ledger."""

from dataclasses import dataclass
from typing import Any, Self

from onceward_schemas.money import Amount
from onceward_schemas.replies import CapabilityView, OperationView
from onceward_services.cli import output
from onceward_services.cli.operation_view import effect_cell
from onceward_services.demo.narrator import expect
from onceward_services.demo.stage import Stage


@dataclass(frozen=True, slots=True)
class Books:
    orders: list[dict[str, Any]]
    """As the supplier lists them."""
    entered: dict[str, OperationView]
    """By idempotency key."""
    capabilities: list[CapabilityView]

    @classmethod
    async def read(cls, stage: Stage) -> Self:
        operations = [view async for view in stage.operator.operations()]
        capabilities = [view async for view in stage.operator.capabilities()]
        return cls(
            await stage.supplier.orders(),
            {view.idempotency_key: view for view in operations if view.operation.entered_at},
            sorted(capabilities, key=lambda view: view.name),
        )

    def check(self) -> None:
        """Each order was charged once, and nothing else was charged."""
        ordered = sorted((order["idempotency_key"], str(_price(order))) for order in self.orders)
        charged = sorted((key, str(view.operation.amount)) for key, view in self.entered.items())
        expect("The ledger's entries", charged, ordered)
        expect(
            "The sum that the ledger charged",
            sum(view.balance.consumed - view.consumed.delegated for view in self.capabilities),
            sum(_price(order).amount for order in self.orders),
        )

    def as_json(self) -> dict[str, Any]:
        balances = {view.name: view.balance.plain() for view in self.capabilities}
        return {"supplier_orders": self.orders, "balances": balances}

    def show(self) -> None:
        output.show()
        output.show("The supplier's orders, and the ledger's record of each", "bold")
        rows = []
        for order in self.orders:
            view = self.entered[order["idempotency_key"]]
            listed = (order["id"], order["goods"], str(_price(order)))
            rows.append((*listed, "|", view.name, effect_cell(view.operation.effect)))
        output.show_table(("order", "goods", "price", "", "agent", "effect"), rows, right=["price"])

        output.show()
        output.show("The ledger's balances, in USD", "bold")
        columns = ("budget", "ordered", "delegated", "left")
        output.show_table(
            ("agent", *columns),
            [(view.name, *_figures(view)) for view in self.capabilities],
            right=columns,
        )
        output.show()
        output.show(
            f"The supplier has {len(self.orders)} orders. The ledger charged once for each, "
            "and for nothing else.",
            "green",
        )


def _price(order: dict[str, Any]) -> Amount:
    return Amount.parse(f"{order['amount']} {order['currency']}")


def _figures(view: CapabilityView) -> list[str]:
    balance, delegated = view.balance, view.consumed.delegated
    numbers = (balance.total, balance.consumed - delegated, delegated, balance.remaining)
    return [str(balance.as_amount(number)).removesuffix(" USD") for number in numbers]
