"""Idle GPUs, for their holders and for those who wait for them."""

from treadle.model.hostlist import compress
from treadle.model.reasons import IdleHolder
from treadle.model.resources import GPU
from treadle.words.amounts import amount, duration


def idle_gpus(holder: IdleHolder, now_ms: int) -> str:
    """Such as 'has left 2 GPUs on gpu1 idle for 3 h', with what its idle limit makes of that."""
    held = f"{amount(GPU, holder.devices_milli)} on {compress(holder.nodes)}"
    text = f"has left {held} idle for {duration(now_ms - holder.since_ms)}"
    if holder.stop_ms is not None:
        left = duration(max(0, holder.stop_ms - now_ms))
        return f"{text}; another job waits, so it is stopped in {left} unless it works or gets a longer idle limit"
    if holder.reclaimable_ms is None:
        return text
    if holder.reclaimable_ms > now_ms:
        return f"{text}; it reaches its idle limit in {duration(holder.reclaimable_ms - now_ms)}"
    return f"{text}; it is past its idle limit, and is stopped once that lets another job start"


def idle_holder(holder: IdleHolder, now_ms: int) -> str:
    return f"job {holder.job} of {holder.user} {idle_gpus(holder, now_ms)}"
