"""Makes structure that was built on one CUDA stream safe to use on another."""

import torch
from torch import Tensor


def current_stream(device: int) -> int:
    """The handle of torch's current stream. Asking for a `Stream` takes as long as a launch."""
    return torch._C._cuda_getCurrentRawStream(device)


def capturing(tensor: Tensor) -> bool:
    """Whether work on this tensor is being recorded in a CUDA graph, so that the host cannot read it."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class StreamOrder:
    """Building does not wait for the device, so the first user on another stream must."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.builders: set[int] = set()  # the streams on which a build may still be queued

    def wait(self) -> None:
        """Make every build so far visible to the current stream. A capture starts on an idle device."""
        if self.builders:
            others = self.builders - {current_stream(self.device)}
            if others and not torch.cuda.is_current_stream_capturing():
                torch.cuda.synchronize(self.device)
                self.builders -= others

    def built(self) -> bool:
        """Note a build, and say whether its result may be kept. One that is being captured has not run."""
        if torch.cuda.is_current_stream_capturing():
            return False
        self.builders.add(current_stream(self.device))
        return True
