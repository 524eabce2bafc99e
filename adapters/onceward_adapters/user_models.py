"""A user's pydantic model: the fields that it declares, and actions read into it unchanged."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Any, TypeVar

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import to_jsonable_python

from onceward_adapters.interface import BadAdapter, Unfit
from onceward_adapters.options import faults
from onceward_schemas.action_types import ActionType
from onceward_schemas.canonical import canonical_without_floats

M = TypeVar("M", bound=BaseModel)
Schema = dict[str, Any]
Kind = str | tuple[str, ...]
"""A CAID field type, or the values of an enum."""


def declared_fields(model: type[BaseModel]) -> tuple[dict[str, Kind | None], set[str]]:
    """Each member's kind (None for one of several kinds), and the members that must be there."""
    try:
        schema = model.model_json_schema()
    except PydanticUserError as error:
        raise BadAdapter(f"{model.__name__} can't be read from JSON: {error.message}") from None
    definitions = schema.get("$defs", {})
    [schema] = _choices(schema, definitions)
    members = {n: s for n, s in schema.get("properties", {}).items() if n != "action_type"}
    for owner in (schema, *definitions.values()):
        for name, member in owner.get("properties", {}).items():
            if _holds_float(member):
                raise BadAdapter(
                    f"{owner.get('title', model.__name__)}.{name} is a float, which can't be "
                    "signed exactly. Make it a Decimal or a str."
                )
    required, kinds = set(schema.get("required", ())), {}
    for name, member in members.items():
        choices = list(_choices(member, definitions))
        if name not in required:
            choices = [choice for choice in choices if choice.get("type") != "null"]
        kinds[name] = _kind(choices)
    return kinds, required


def read_exactly(model: type[M], action_type: ActionType, action: dict[str, Any]) -> M:
    """Raises `Unfit` if the model refuses the action, or alters a value that was signed."""
    attributes = _attributes(model)
    given = {n: v for n, v in action.items() if n != "action_type" or n in attributes}
    try:
        parsed = model.model_validate_json(canonical_without_floats(given))
    except ValidationError as error:
        raise Unfit(f"The action doesn't fit {action_type.name}: {faults(error)}.") from None
    pinned = {action_type.amount_field, action_type.currency_field, *action_type.once_per}
    for name, attribute in attributes.items():
        if name not in given:
            continue
        signed, value = given[name], getattr(parsed, attribute)
        same = _agrees(signed, value)
        is_price = name == action_type.amount_field and isinstance(value, Decimal)
        if name in pinned and not is_price:
            # The fence tells two spellings of one UUID apart, so only one of them may get through.
            same = same and to_jsonable_python(value, by_alias=True, fallback=repr) == signed
        if not same:
            raise Unfit(
                f"{model.__name__} would change {name!r} from the value that was signed. "
                "Send the value exactly as the model keeps it."
            )
    return parsed


def _attributes(model: type[BaseModel]) -> dict[str, str]:
    """From a member's name in JSON to the model's attribute."""
    names = {}
    for attribute, field in model.model_fields.items():
        alias = field.validation_alias
        names[alias if isinstance(alias, str) else attribute] = attribute
    return names


def check_aliases(model: type[BaseModel]) -> None:
    """A member with several names could be priced under one and read under another."""
    for attribute, field in model.model_fields.items():
        if not isinstance(field.validation_alias, str | None):
            raise BadAdapter(f"Give {model.__name__}.{attribute} one plain alias, or none.")


def _agrees(signed: Any, value: Any) -> bool:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, BaseModel) and isinstance(signed, dict):
        names = _attributes(type(value)).items()
        return all(_agrees(signed[n], getattr(value, a)) for n, a in names if n in signed)
    if isinstance(value, dict) and isinstance(signed, dict):
        return len(value) == len(signed) and all(
            _agrees(member, value[name]) for name, member in signed.items() if name in value
        )
    if isinstance(value, list | tuple) and isinstance(signed, list):
        return len(value) == len(signed) and all(map(_agrees, signed, value))
    if isinstance(value, Decimal):
        try:
            return isinstance(signed, str | int) and Decimal(signed) == value
        except InvalidOperation:
            return False
    if isinstance(value, str | int | float | None):
        return isinstance(value, type(signed)) and bool(value == signed)
    return True  # parsed into something richer, such as a date


def _choices(schema: Schema, definitions: Schema) -> Iterator[Schema]:
    if "$ref" in schema:
        yield from _choices(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from _choices(choice, definitions)
    else:
        yield schema


def _kind(choices: list[Schema]) -> Kind | None:
    types = {choice.get("type") for choice in choices}
    if types == {"number", "string"}:  # how pydantic describes a Decimal
        return "amount-string"
    if len(types) != 1 or not types <= {"string", "integer", "boolean", "object", "array"}:
        return None
    if types == {"string"} and len(choices) == 1:
        [text] = choices
        if text.get("format") == "date-time":
            return "timestamp"
        if all(values := text.get("enum") or [text.get("const")]):
            return tuple(values)
    return str(types.pop())


def _holds_float(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    choices = schema.get("anyOf", [])
    if any(choice.get("type") == "string" for choice in choices):
        choices = [choice for choice in choices if choice.get("type") != "number"]
    inner = [schema.get("items"), schema.get("additionalProperties"), *choices]
    inner += schema.get("prefixItems", [])
    return schema.get("type") == "number" or any(map(_holds_float, inner))
