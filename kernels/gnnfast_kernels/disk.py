"""Keeps compiled kernels on disk.

Numba's own cache is not used. It raises when no folder is writable, misses edits to helpers in other
files, and takes a large part of a second to load its first function.
"""

import contextlib
import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


@functools.cache
def _folder(identity: tuple[Any, ...]) -> Path:
    digest = hashlib.sha256(repr([numba.__version__, numba.config.OPT, *identity]).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "gnnfast", digest.hexdigest()[:16])


def cached_code(kernel: tuple[Any, ...], identity: tuple[Any, ...], make: Callable[[], bytes]) -> bytes:
    """Read a kernel's code. If it is absent or damaged, make it and try to store it.

    `identity` names the compiler and the processor. Each has a folder per version of the kernels' source.
    """
    name = repr([getattr(part, "__name__", part) for part in kernel]).encode()
    path = _folder(identity) / f"{kernel[0].__name__}-{hashlib.sha256(name).hexdigest()[:16]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(name + stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(hashlib.sha256(name + code).digest() + code)
        draft.replace(path)
    return code
