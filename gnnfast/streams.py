"""Makes structure that was built on one CUDA stream safe to use on another."""

import torch


class StreamOrder:
    """Building does not wait for the device, so a later user on another stream must wait in its queue."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.latest: tuple[torch.cuda.Stream, torch.cuda.Event] | None = None

    def wait(self) -> None:
        """Queue the current stream behind every build so far. A capture starts on an idle device."""
        if self.latest and not torch.cuda.is_current_stream_capturing():
            (builder, done), stream = self.latest, torch.cuda.current_stream(self.device)
            if stream != builder:
                stream.wait_event(done)

    def built(self) -> bool:
        """Note a build, and say whether its result may be kept. One that is being captured has not run."""
        if torch.cuda.is_current_stream_capturing():
            return False
        stream = torch.cuda.current_stream(self.device)
        self.latest = stream, stream.record_event()
        return True
