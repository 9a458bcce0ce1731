"""Keeps the archive within its bytes, and says how far back those reach."""

from collections.abc import Iterable

from hpq_device.records import Budget
from hpq_device.store import facts, thumbnails
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact
from hpq_edge.settings import DaemonSettings
from hpq_edge.times import DAY_SECONDS

CODE_SHARE = 0.75  # codes grow at the pictures' cost up to this share, so the recent past always has pictures
MOST_AT_ONCE = 2000  # a budget that was just lowered must not stall the daemon's loop
RECENT_BLOCKS = 8  # of each stream, by which its rate is judged
MIN_RATE_SECONDS = 5  # of footage; less gives no rate worth stating


def used_bytes(db: Connection) -> int:
    return facts.count(db, Fact.CODE_BYTES) + facts.count(db, Fact.PICTURE_BYTES)


def evict(db: Connection, budget: float, spared_code_bytes: float = 0) -> None:
    """Thins the pictures, and drops the oldest codes that are past both their share and `spared_code_bytes`."""
    for _ in range(MOST_AT_ONCE):
        if used_bytes(db) <= budget:
            return
        if facts.count(db, Fact.CODE_BYTES) > max(CODE_SHARE * budget, spared_code_bytes):
            _evict_oldest_block(db)
        elif not thumbnails.thin(db):
            return


def outlook(db: Connection, streams: Iterable[str]) -> Budget:
    """The budget, and what it will hold if those streams go on as they did lately."""
    budget = facts.count(db, Fact.BUDGET_BYTES) or round(DaemonSettings().archive_megabytes * 1e6)
    code_rate = moment_rate = 0.0
    recent = "SELECT * FROM blocks WHERE stream = ? ORDER BY last_frame DESC LIMIT ?"
    entry_bytes = "SELECT total(bytes) FROM entries WHERE block = first_id"
    query = (
        f"SELECT total(bytes + ({entry_bytes})), total(length(starts)) / 2, max(latest) - min(earliest) FROM ({recent})"
    )
    for stream in streams:
        size, moments, seconds = db.execute(query, (stream, RECENT_BLOCKS)).fetchone()
        if seconds and seconds >= MIN_RATE_SECONDS:
            code_rate += size / seconds
            moment_rate += moments / seconds
    picture_rate = moment_rate * thumbnails.recent_mean_bytes(db)
    unthinned = (1 - CODE_SHARE) * thumbnails.UNTHINNED_SHARE * budget
    return Budget(budget, used_bytes(db), _days(CODE_SHARE * budget, code_rate), _days(unthinned, picture_rate))


def _days(size: float, bytes_a_second: float) -> float | None:
    return float(f"{size / bytes_a_second / DAY_SECONDS:.2g}") if bytes_a_second else None


def _evict_oldest_block(db: Connection) -> None:
    from hpq_device.store import blocks  # it imports NumPy, which `status` does without

    block = blocks.Block(db.execute("SELECT * FROM blocks ORDER BY last_id LIMIT 1").fetchone())
    if older := db.execute("SELECT first_id FROM blocks WHERE split_from < ?", (block.first_id,)).fetchone():
        blocks.remove(db, older["first_id"])  # it has a new id, but old frames
        return
    thumbnails.remove(db, block.moment_ids)
    blocks.remove(db, block.first_id)
