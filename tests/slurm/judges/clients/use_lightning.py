"""One rank of Lightning: its SLURMEnvironment and its signal handlers, around stand-ins for PyTorch and the trainer."""

import os
import sys
import time
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from unittest.mock import MagicMock

from witness import place, report

# These packages are entered without running their `__init__`, which needs the real PyTorch.
for name in (
    "",
    ".fabric",
    ".fabric.plugins",
    ".fabric.utilities",
    ".pytorch",
    ".pytorch.trainer",
    ".pytorch.utilities",
):
    sys.modules[f"lightning{name}"] = module_from_spec(find_spec(f"lightning{name}"))
torch = MagicMock()
torch.distributed.is_available.return_value = False
sys.modules |= {"torch": torch, "torch.distributed": torch.distributed}
sys.modules["lightning.fabric.utilities.imports"] = MagicMock(_IS_WINDOWS=False)
SLURMEnvironment = import_module("lightning.fabric.plugins.environments.slurm").SLURMEnvironment
connectors = import_module("lightning.pytorch.trainer.connectors.signal_connector")


def describe(devices, nodes):
    slurm = SLURMEnvironment()
    if not slurm.detect():
        return report("alone", **place())
    slurm.validate_settings(int(devices), int(nodes))
    ranks = [slurm.global_rank(), slurm.node_rank(), slurm.local_rank()]
    meeting = [slurm.main_address, slurm.main_port, slurm.world_size()]
    return report(f"rank-{slurm.global_rank()}", **place(ranks=ranks, meeting=meeting))


def train():
    """Goes on until it is stopped, unless it finds a checkpoint."""
    slurm = SLURMEnvironment()
    rank = slurm.global_rank()
    if Path("checkpoint-0").exists():
        return report(f"resumed-{rank}", **place(restarts=os.environ["SLURM_RESTART_COUNT"]))
    trainer = MagicMock(is_global_zero=rank == 0, loggers=[], local_rank=slurm.local_rank())
    trainer._accelerator_connector.cluster_environment = slurm
    trainer.save_checkpoint = lambda _: Path(f"checkpoint-{rank}").touch()
    connectors._SignalConnector(trainer).register_signal_handlers()
    report(f"training-{rank}", **place())
    return time.sleep(600)


globals()[sys.argv[1]](*sys.argv[2:])
