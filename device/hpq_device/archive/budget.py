"""Keeps the archive within its bytes. The oldest thumbnails go first, and codes only when none is left."""

from hpq_device.state.database import Connection, add_to_fact, fact, set_fact

MOST_AT_ONCE = 2000  # a budget that was just lowered must not stall the daemon's loop


def evict(db: Connection, budget: int) -> None:
    for _ in range(MOST_AT_ONCE):
        if fact(db, "archive_bytes", 0) <= budget:
            return
        if row := db.execute("SELECT id, length(image) FROM thumbnails ORDER BY id LIMIT 1").fetchone():
            db.execute("DELETE FROM thumbnails WHERE id = ?", (row[0],))
        elif row := db.execute("SELECT first_id, bytes, last_id FROM blocks ORDER BY last_id LIMIT 1").fetchone():
            db.execute("DELETE FROM blocks WHERE first_id = ?", (row[0],))
            set_fact(db, "evicted_through", max(row[2], fact(db, "evicted_through", 0)))
        else:
            return
        add_to_fact(db, "archive_bytes", -row[1])
