"""The Onceward SDK: spend from a signed budget, and never twice for one thing."""

from onceward.async_budget import AsyncBudget
from onceward.blocking_operator import Operator
from onceward.budget import Budget
from onceward.capability_file import CapabilityFile
from onceward.connection import Connection
from onceward.control import freeze_with
from onceward.errors import NoAnswer, Refused
from onceward.issuing import Issuer, Wish
from onceward.operation import AsyncOperation, Operation, Status
from onceward.operator import AsyncOperator
from onceward.token_file import TokenFile
from onceward_schemas.codes import Code, Invalid

__all__ = [
    "AsyncBudget",
    "AsyncOperation",
    "AsyncOperator",
    "Budget",
    "CapabilityFile",
    "Code",
    "Connection",
    "Invalid",
    "Issuer",
    "NoAnswer",
    "Operation",
    "Operator",
    "Refused",
    "Status",
    "TokenFile",
    "Wish",
    "freeze_with",
]
