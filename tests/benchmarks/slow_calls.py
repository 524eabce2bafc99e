"""The memory of one worker that holds many slow calls at once."""

import argparse
import asyncio

import psutil

from onceward_services.stack import throwaway_stack
from tests.support.provider import Hang, Provider
from tests.support.system import PAYMENT, System, payment


async def hold_calls(system, calls):
    [worker] = [psutil.Process(p.pid) for p in system.stack.processes() if p.role == "worker"]
    async with system.connection:
        budget = await system.issue("1000000.00 USD")
        idle = worker.memory_info().rss
        spends = asyncio.gather(*(budget.spend(PAYMENT, payment()) for _ in range(calls)))
        await asyncio.to_thread(system.provider.wait_for, calls)
        busy = worker.memory_info().rss
        system.provider.release()
        executed = sum(op.state == "executed" for op in await spends)
    print(f"worker: {idle / 1e6:.0f} MB idle, {busy / 1e6:.0f} MB with {calls} calls in flight")
    print(f"{executed} executed, {len(system.provider.requests)} requests")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    calls = parser.parse_args().calls
    with Provider() as provider:
        provider.usual = lambda _: Hang()
        with throwaway_stack(provider_url=provider.url) as stack:
            asyncio.run(hold_calls(System(stack.home, provider), calls))
