"""A test kit for adapter authors. See docs/adapters/README.md."""

from onceward_adapters.kit.proxy import Request
from onceward_adapters.kit.trials import Failed, Subject, check

__all__ = ["Failed", "Request", "Subject", "check"]
