"""The local stack: a home, and its Postgres, Kafka and services as processes on loopback."""

from onceward_services.stack.configuration import Changes
from onceward_services.stack.control import Process, Stack
from onceward_services.stack.service import Service
from onceward_services.stack.throwaway import throwaway_stack

__all__ = ["Changes", "Process", "Service", "Stack", "throwaway_stack"]
