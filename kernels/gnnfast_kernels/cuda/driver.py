"""Assembles, loads and starts kernels through the CUDA driver.

Numba's own launch takes several times as long, which is most of a call on a small graph.
"""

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


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """Machine code for a GPU. The driver could make it too, but not from a newer compiler's PTX."""
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)


class Function:
    """A kernel in torch's context on one device. Using it leaves the thread's current device as it was."""

    def __init__(self, code: bytes, name: str, device: int) -> None:
        self.context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            self.handle = checked(
                driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(code)), name.encode())
            )
        finally:
            driver.cuCtxPopCurrent()

    def start(self, blocks: int, block: tuple[int, int], stream: int, values: list[int]) -> None:
        """Queue a launch. Each of the kernel's parameters has 64 bits."""
        extra = array("q", [BUFFER, 0, BUFFER_SIZE, 0, END, 8 * len(values), *values])
        address = extra.buffer_info()[0]
        extra[1], extra[3] = address + 48, address + 40
        driver.cuCtxPushCurrent(self.context)
        try:
            checked(driver.cuLaunchKernel(self.handle, blocks, 1, 1, *block, 1, 0, stream, 0, address))
        finally:
            driver.cuCtxPopCurrent()
