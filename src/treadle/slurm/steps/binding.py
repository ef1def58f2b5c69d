"""Which of a step's ranks, CPUs and GPUs on a node go to which task."""

import re
from collections.abc import Sequence
from itertools import count

from treadle.model.errors import InputError
from treadle.model.steps import Claim
from treadle.slurm.options import Options
from treadle.slurm.steps.shapes import gpu_count

_CPU_UNITS = ("rank", "threads", "cores", "sockets", "ldoms", "rank_ldom", "boards")
_NO_BINDING = ("", "no", "none", "q", "quiet", "v", "verbose")
_NUMBER = r"(?:0x)?[0-9a-f]{1,1024}(?:\*[1-9]\d{0,3})?"


class Binding:
    """Reads `--distribution`, `--cpu-bind` and `--gpu-bind`, and refuses what it cannot honour."""

    def __init__(self, options: Options) -> None:
        among_nodes: str = re.split("[:,]", options.get("distribution", "").lower())[0]
        self.distribution, _, plane = among_nodes.partition("=")
        if self.distribution == "arbitrary" or (self.distribution == "plane" and not int(plane or 0)):
            raise InputError("--distribution takes block, cyclic or plane=N for a step")
        self._plane = int(plane or 0)

        cpu_bind = options.get("cpu-bind", "").lower()
        self._cpu_lists, words = _lists(cpu_bind, "cpu", "--cpu-bind")
        if not {*_NO_BINDING, *_CPU_UNITS}.issuperset(words):
            raise InputError(f"--cpu-bind={cpu_bind} cannot be honoured; there are none, cores, map_cpu: and mask_cpu:")
        self.binds_to_own_cpus = any(word in _CPU_UNITS for word in words)

        gpu_bind = options.get("gpu-bind", "").lower()
        self._gpu_lists, words = _lists(gpu_bind, "gpu", "--gpu-bind")
        self._gpus_per_task = gpu_count(options, "gpus-per-task") or 0
        self._tasks_per_gpu = int(options.get("ntasks-per-gpu", 0))
        for word in words:
            if match := re.fullmatch(r"none|closest|(single|per_task):([1-9]\d{0,3})", word):
                self._tasks_per_gpu = int(match[2]) if match[1] == "single" else 0
                self._gpus_per_task = int(match[2]) if match[1] == "per_task" else 0
            elif word not in ("", "verbose"):
                raise InputError(f"Invalid --gpu-bind argument: {gpu_bind}")

    def named_distribution(self, claims: Sequence[Claim]) -> str:
        usual = "cyclic" if all(claim.tasks == 1 for claim in claims) else "block"
        return self.distribution.strip("*") or usual

    def ranks(self, claims: Sequence[Claim]) -> list[list[int]]:
        """Those of each node. The nodes take turns, and each turn takes one, a plane of them, or all that it has."""
        total = sum(claim.tasks for claim in claims)
        each_turn = self._plane or (1 if self.distribution == "cyclic" else total)
        ranks, numbers = [list[int]() for _ in claims], count()
        for _ in range(0, max(claim.tasks for claim in claims), each_turn):
            for claim, own in zip(claims, ranks, strict=True):
                own += (next(numbers) for _ in range(min(each_turn, claim.tasks - len(own))))
        return ranks

    def cpus(self, claim: Claim, place: int) -> list[int]:
        """For the node's task at that place. With none, it is not bound."""
        if self._cpu_lists:
            return self._cpu_lists[place % len(self._cpu_lists)]
        return _share(claim.cpus, max(1, len(claim.cpus) // claim.tasks), place) if self.binds_to_own_cpus else []

    def gpus(self, claim: Claim, place: int) -> list[int]:
        if self._gpu_lists:
            wanted = self._gpu_lists[place % len(self._gpu_lists)]
            return [gpu for index, gpu in enumerate(claim.gpus) if index in wanted] or [*claim.gpus[:1]]
        if self._gpus_per_task:
            return _share(claim.gpus, self._gpus_per_task, place)
        return _share(claim.gpus, 1, place // self._tasks_per_gpu) if self._tasks_per_gpu else [*claim.gpus]


def _share(things: Sequence[int], size: int, place: int) -> list[int]:
    """It goes round again where there are too few."""
    return sorted({things[index % len(things)] for index in range(place * size, (place + 1) * size)} if things else ())


def _lists(text: str, unit: str, option: str) -> tuple[list[list[int]], list[str]]:
    """What 'map_cpu:0,2*3' or 'mask_cpu:0x3,0xc' gives to each task in turn, and the other words."""
    if not text:  # as for most steps, which need not compile the pattern
        return [], []
    if not (match := re.search(rf"(map|mask)_{unit}[:=]({_NUMBER}(?:,{_NUMBER})*)(?=,|$)", text)):
        return [], text.split(",")
    lists: list[list[int]] = []
    for number, _, times in (item.partition("*") for item in match[2].split(",")):
        try:
            value = int(number, 16 if match[1] == "mask" or "x" in number else 10)
        except ValueError:
            raise InputError(f"Invalid {option} argument: {text}") from None
        bits = [bit for bit in range(value.bit_length()) if value >> bit & 1]
        lists += [bits if match[1] == "mask" else [min(value, 2**16)]] * int(times or 1)
    return lists, text.replace(match[0], "").split(",")
