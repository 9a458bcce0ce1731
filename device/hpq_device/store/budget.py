"""Keeps the archive within its bytes. The oldest thumbnails go first, and codes only when none is left."""

from hpq_device.store import blocks
from hpq_device.store.database import Connection, add_to_fact, fact, set_fact

MOST_AT_ONCE = 2000  # a budget that was just lowered must not stall the daemon's loop


def evict(db: Connection, budget: float, code_budget: float | None = None) -> None:
    """With a `code_budget`, codes go only past that."""
    for _ in range(MOST_AT_ONCE):
        if (size := fact(db, "archive_bytes", 0)) <= budget:
            return
        if row := db.execute("SELECT min(id) FROM thumbnails").fetchone()[0]:
            remove_thumbnail(db, row)
        elif size > (code_budget or budget) and (
            row := db.execute("SELECT first_id, last_id FROM blocks ORDER BY last_id LIMIT 1").fetchone()
        ):
            blocks.remove(db, row["first_id"])
            set_fact(db, "evicted_through", max(row["last_id"], fact(db, "evicted_through", 0)))
        else:
            return


def remove_thumbnail(db: Connection, moment: int) -> None:
    for (size,) in db.execute("DELETE FROM thumbnails WHERE id = ? RETURNING length(image)", (moment,)).fetchall():
        add_to_fact(db, "archive_bytes", -size)
