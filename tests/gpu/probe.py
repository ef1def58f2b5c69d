"""A CUDA program that needs only the driver. It prints what it sees as JSON, and runs a kernel on its first GPU.

Given a folder, it then keeps the GPU busy until `rest` appears there, and holds it unused until `stop` does.
"""

import json
import os
import sys
import time
import uuid
from ctypes import CDLL, addressof, byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p, create_string_buffer
from pathlib import Path

LONGEST_S = 600  # in case nobody is left to stop it
ROUNDS = 1_000_000
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry sum(.param .u64 out, .param .u32 rounds) {
    .reg .pred more;
    .reg .u32 left, total;
    .reg .u64 address;
    ld.param.u64 address, [out];
    ld.param.u32 left, [rounds];
    cvta.to.global.u64 address, address;
    mov.u32 total, 0;
again:
    add.u32 total, total, left;
    st.volatile.global.u32 [address], total;
    sub.u32 left, left, 1;
    setp.ne.u32 more, left, 0;
    @more bra again;
    ret;
}
"""


def say(**facts):
    told = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "TREADLE_DEVICES")}
    print(json.dumps(told | facts), flush=True)


def call(name, *arguments):
    if code := getattr(cuda, name)(*arguments):
        say(failed=name, code=code)
        sys.exit(1)


def uuid_of(ordinal):
    device, raw = c_int(), create_string_buffer(16)
    call("cuDeviceGet", byref(device), ordinal)
    call("cuDeviceGetUuid_v2", raw, device)
    return str(uuid.UUID(bytes=raw.raw))


def load_kernel():
    """Returns a function that runs it, and says whether the sum is right."""
    device, context, module, kernel, out = c_int(), c_void_p(), c_void_p(), c_void_p(), c_uint64()
    call("cuDeviceGet", byref(device), 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", byref(module), KERNEL)
    call("cuModuleGetFunction", byref(kernel), module, b"sum")
    call("cuMemAlloc_v2", byref(out), c_size_t(4))

    def run():
        rounds, total = c_uint32(ROUNDS), c_uint32()
        parameters = (c_void_p * 2)(addressof(out), addressof(rounds))
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuMemcpyDtoH_v2", byref(total), out, c_size_t(4))
        return total.value == ROUNDS * (ROUNDS + 1) // 2 % 2**32

    return run


if __name__ == "__main__":
    cuda, count = CDLL("libcuda.so.1"), c_int()
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count))
    run = load_kernel()
    say(uuids=[uuid_of(ordinal) for ordinal in range(count.value)], right=run())
    deadline_s = time.monotonic() + LONGEST_S
    for folder in map(Path, sys.argv[1:]):
        while not (folder / "stop").exists() and folder.exists() and time.monotonic() < deadline_s:
            time.sleep(0.05) if (folder / "rest").exists() else run()
