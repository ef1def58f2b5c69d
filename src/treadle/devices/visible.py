"""Reads and writes lists of GPUs, as in CUDA_VISIBLE_DEVICES."""

from collections.abc import Iterable, Sequence


def selected(text: str, ids: Sequence[str], unnumbered: Iterable[str] = ()) -> list[str]:
    """The ids that a list names, by their index in `ids` or by how they begin.

    As in CUDA and ROCm, the list ends at an entry that names no one device, such as -1 or Slurm's NoDevFiles.
    """
    every, chosen = [*ids, *unnumbered], []
    for entry in (entry.strip().lower() for entry in text.split(",")):
        if entry.isascii() and entry.isdigit() and len(entry) < 10:
            matches = list(ids[int(entry) :][:1])
        else:
            matches = [each for each in every if entry.startswith(("gpu-", "mig-")) and each.lower().startswith(entry)]
        if len(matches) != 1:
            break
        chosen += matches
    return list(dict.fromkeys(chosen))


def index_list(own: Sequence[str], ids: Sequence[str], *, filtered: bool) -> str:
    """The indexes of a task's devices. A runtime counts, in the order of `ids`, only those that it can open."""
    counted = [each for each in ids if each in own or not filtered]
    return ",".join(str(counted.index(each)) for each in own)
