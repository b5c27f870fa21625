"""Checks and times everything on one device within 8 minutes: python -m bench.device cuda FILE

A step that is still running at its deadline is interrupted, reports what it has, and fails the run.
"""

import signal
import subprocess
import sys
import time

TESTS = [f"tests/test_{name}.py" for name in ("kernels", "cuda", "convs", "topk", "contract")]


def main(device, path):
    # Each step has its deadline in seconds from the start.
    steps = [
        (60, ["gnnfast", "check", "--device", device]),
        (210, ["pytest", "-q", "-k", device, "-m", "not cuda_offline", *TESTS]),
        (450, ["pytest", "-q", "--benchmark-only", "-k", f"{device}:"]),
    ]
    start, failed = time.monotonic(), False
    with open(path, "w", buffering=1) as file:
        for deadline, command in steps:
            file.write(f"\n$ {' '.join(command)}\n")
            process = subprocess.Popen([sys.executable, "-m", *command], stdout=file, stderr=file)
            for stop, limit in (signal.SIGINT, deadline), (signal.SIGKILL, deadline + 20):
                try:
                    process.wait(start + limit - time.monotonic())
                except subprocess.TimeoutExpired:
                    process.send_signal(stop)
            failed |= process.wait() != 0
            print(f"{' '.join(command)}: status {process.returncode} after {time.monotonic() - start:.0f} s")
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
