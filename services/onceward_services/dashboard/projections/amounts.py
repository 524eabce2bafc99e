"""Amounts as the page gets them. It prints `text`, and uses `value` only to draw."""

from typing import Any

from onceward_schemas.money import Amount, scale_of

Json = dict[str, Any]


def shown(amount: int, unit: str, scale: int | None = None) -> Json:
    scale = scale_of(unit) if scale is None else scale
    # Unchecked, since a sum may be larger than any one amount can be.
    text = str(Amount.model_construct(amount=amount, unit=unit, scale=scale))
    return {"value": amount, "text": text}
