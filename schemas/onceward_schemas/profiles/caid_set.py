"""The draft's mandatory profile (§7): a set of exact actions, each named by its CAID."""

from collections.abc import Mapping
from typing import Any, Self

from onceward_schemas.caid import parse
from onceward_schemas.codes import Code, Invalid
from onceward_schemas.verdicts import IN_SCOPE, NO_BROADER, Reason, Result, Verdict, undecided
from onceward_schemas.wording import shown

PROFILE = "urn:emilia:scope:caid-set-v1"


class CaidSet:
    """A scope's value, checked and ready to decide. Raises `Invalid` for a malformed one."""

    def __init__(self, value: Mapping[str, Any]) -> None:
        caids = value.get("caids")
        if len(value) != 1 or not isinstance(caids, list) or not caids:
            raise Invalid(Code.MALFORMED, "A CAID set has one member, 'caids': a non-empty array.")
        types = set()
        for caid in caids:
            parsed = parse(caid)
            if isinstance(parsed, str):
                raise Invalid(
                    Code.MALFORMED,
                    f"{shown(caid)} is not a CAID ({parsed}). "
                    "One looks like canactid:1:TYPE:jcs-sha256:DIGEST.",
                )
            types.add(parsed.action_type)
        self.types = tuple(sorted(types))
        self._caids = frozenset(caids)
        if len(self._caids) < len(caids):
            raise Invalid(Code.MALFORMED, "The CAID set has a duplicate. List each CAID once.")

    def membership(self, action: Mapping[str, Any], caid: str | None) -> Verdict:
        if caid is None:
            return undecided(
                Reason.UNKNOWN_ACTION_REPRESENTATION,
                "This capability allows only actions that it lists by CAID, and this one has none.",
            )
        if caid in self._caids:
            return IN_SCOPE
        return Verdict(
            Result.OUT_OF_SCOPE,
            f"This capability allows only the exact actions that it lists, and {caid} is not "
            "among them. Send a listed action unchanged, or ask for another capability.",
        )

    def narrowing(self, parent: Self) -> Verdict:
        if added := self._caids - parent._caids:
            return Verdict(
                Result.BROADER,
                f"The parent doesn't list {min(added)}. A child may list only its parent's CAIDs.",
            )
        return NO_BROADER

    def describe(self) -> list[str]:
        return [f"exactly {caid}" for caid in sorted(self._caids)]
