"""Assembles, loads and starts kernels through the CUDA driver.

Numba's own launch takes several times as long, which is most of a call on a small graph.
"""

import functools
from array import array
from typing import Any

from cuda.bindings import driver
from cuda.core import Linker, LinkerOptions, ObjectCode

# The keys under which cuLaunchKernel takes all of a kernel's arguments as one buffer.
END, BUFFER, BUFFER_SIZE = 0, 1, 2


def checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        raise RuntimeError(f"The CUDA driver reported {answer[0].name}")
    return answer[-1]


def assemble(ptx: str, capability: tuple[int, int]) -> tuple[bytes, str]:
    """Machine code and the assembler's report. The driver would refuse a newer compiler's PTX."""
    options = LinkerOptions(arch="sm_{}{}".format(*capability), verbose=True, no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()


@functools.cache
def _context(device: int) -> Any:
    return checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))


def _call(device: int, function: Any, *arguments: Any) -> Any:
    """Call the driver in torch's context on a device, and leave the thread's current one as it was."""
    checked(driver.cuCtxPushCurrent(_context(device)))
    try:
        return checked(function(*arguments))
    finally:
        driver.cuCtxPopCurrent()


def load(device: int, code: bytes, name: str) -> Any:
    module = _call(device, driver.cuModuleLoadData, code)
    return _call(device, driver.cuModuleGetFunction, module, name.encode())


def start(
    device: int, stream: int, function: Any, blocks: int, block: tuple[int, int], values: list[int]
) -> None:
    """Queue a launch. Each of the kernel's parameters has 64 bits."""
    extra = array("q", [BUFFER, 0, BUFFER_SIZE, 0, END, 8 * len(values), *values])
    address = extra.buffer_info()[0]
    extra[1], extra[3] = address + 48, address + 40
    _call(device, driver.cuLaunchKernel, function, blocks, 1, 1, *block, 1, 0, stream, 0, address)


def wait(device: int, stream: int) -> None:
    _call(device, driver.cuStreamSynchronize, stream)
