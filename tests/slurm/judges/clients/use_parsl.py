"""Parsl, with one block of two nodes and a worker on each."""

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider
from witness import LOGIN, report, until


@parsl.python_app
def meet(number):
    """Waits for its twin, so that each worker gets one."""
    from pathlib import Path

    from witness import place, until

    Path(f"began-{number}").touch()
    until(Path(f"began-{1 - number}").exists)
    return place(number=number)


def state(job):
    return provider.status([job])[0].state.name


if __name__ == "__main__":
    provider = SlurmProvider("main", nodes_per_block=2, max_blocks=1, launcher=SrunLauncher(), cmd_timeout=60)
    executor = HighThroughputExecutor(provider=provider, address=LOGIN, max_workers_per_node=1)
    with parsl.load(parsl.Config([executor], usage_tracking=0, strategy="none", strategy_period=1)):
        results = [future.result() for future in [meet(0), meet(1)]]
        (block,) = provider.resources
        states = [until(lambda: (now := state(block)) != "PENDING" and now)]
        second = provider.submit("true", 1)  # each block takes whole nodes, and only one is free
        until(lambda: provider.execute_wait(f"sacct -nXj {second}")[1])  # or Parsl takes it to have ended
        states.append(state(second))
    until(lambda: state(second) not in ("PENDING", "RUNNING"))
    report(results=results, block=block, states=[*states, state(second)], asks=provider._cmd.split()[0])
