"""What the daemon and its children ask of Linux."""

import contextlib
import ctypes
import os
import resource
import signal
import socket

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


def keep_heaps_small() -> None:
    """glibc learns to keep ever larger blocks, in a heap for each thread, so one big photo would stay for good."""
    with contextlib.suppress(AttributeError):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 2**21)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**23)
        _LIBC.mallopt(_M_ARENA_MAX, 2)


def keep_freed_memory() -> None:
    """For training. glibc would hand each step's activations back to the kernel, and fault them in for the next."""
    with contextlib.suppress(AttributeError):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 128_000_000)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 1_000_000_000)


def return_freed_memory() -> None:
    """glibc would otherwise keep what each swap of a generation leaves scattered over its heaps."""
    with contextlib.suppress(AttributeError):
        _LIBC.malloc_trim(0)


def tell_systemd(message: str) -> None:
    """Does nothing outside a unit of `Type=notify`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
