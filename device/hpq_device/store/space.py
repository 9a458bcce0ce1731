"""Keeps the daemon writing on a disk that is nearly full."""

import contextlib
import math
import os
import shutil

from hpq_device.store.folder import State

LOW_BYTES = 32_000_000
RESERVE_BYTES = 6_000_000  # more than the write-ahead log holds between checkpoints
FREED_AT_ONCE = 1_000_000
SPARED_CODE_BYTES = 64_000_000  # so few codes are not what filled the disk, and are never given up for it


class Space:
    """Deleting rows needs room too, so a reserve file holds some back until a write fails."""

    def __init__(self, state: State) -> None:
        self.state, self.reserve = state, state.path / "reserve"
        self.cap = math.inf  # on the archive's bytes, while the disk is low

    def check(self, archive_bytes: int) -> None:
        if shutil.disk_usage(self.state.path).free < LOW_BYTES:
            self.cap = min(self.cap, archive_bytes)  # new rows then take the pages of old thumbnails
        elif self.cap < math.inf or not self.reserve.exists():
            self.cap = math.inf
            with contextlib.suppress(OSError), self.reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def give_way(self, archive_bytes: int) -> None:
        """After a write failed."""
        if shutil.disk_usage(self.state.path).free < LOW_BYTES:
            self.cap = archive_bytes - FREED_AT_ONCE
            self.reserve.unlink(missing_ok=True)
