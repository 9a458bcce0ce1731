"""What a process asks of Linux: to end with its parent, file limits, memory, and systemd's notices."""

import contextlib
import ctypes
import os
import resource
import signal
import socket
from pathlib import Path

CONTROL_GROUPS = Path("/sys/fs/cgroup")
_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_SPARE_FILES = 8  # the failed work has closed its own by the time that we look
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def end_with_parent(ending: signal.Signals = signal.SIGKILL) -> None:
    """Has the kernel send this process that signal when the thread that started it ends."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, ending)


def allow_many_files() -> None:
    """Raises the limit on open files as far as a process may by itself."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def lack_of_files() -> str | None:
    """The advice for a process that is near its limit of open files, or None if this one is not.

    SQLite says only that it cannot open a file, which reads like a fault of the disk.
    """
    with contextlib.ExitStack() as opened:
        try:
            for _ in range(_SPARE_FILES):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError:
            return "too many files are open, so raise the limit (ulimit -n, or LimitNOFILE in systemd)"
    return None


def available_memory() -> int:
    """The bytes that a new child process could take, by the kernel's estimate and its control groups' limits."""
    available = [1024 * _field(Path("/proc/meminfo"), "MemAvailable:")]
    own_group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
    for group in (own_group, *own_group.parents):
        folder = CONTROL_GROUPS / group
        with contextlib.suppress(OSError, ValueError):  # it has no limit
            # Cached files count as used there, but give way, so only anonymous memory is taken off.
            available.append(int((folder / "memory.max").read_text()) - _field(folder / "memory.stat", "anon"))
    return min(available)


def _field(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])


def keep_heaps_small() -> None:
    """Has glibc give large blocks back at once. It would keep one big photo's memory for good, in each thread."""
    with contextlib.suppress(AttributeError):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 2**21)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**23)
        _LIBC.mallopt(_M_ARENA_MAX, 2)


def keep_freed_memory() -> None:
    """Has glibc keep large blocks, so that a training step does not fault in the memory that the last one freed."""
    with contextlib.suppress(AttributeError):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 128_000_000)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 1_000_000_000)


def return_freed_memory() -> None:
    """Gives free memory back to the kernel. Each swap of a generation leaves some scattered over glibc's heaps."""
    with contextlib.suppress(AttributeError):
        _LIBC.malloc_trim(0)


def tell_systemd(message: str) -> None:
    """Sends an sd_notify message. It does nothing outside a unit of `Type=notify`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
