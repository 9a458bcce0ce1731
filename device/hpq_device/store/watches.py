"""The example images that users have named."""

from hpq_device.store.database import Connection, add_to_fact
from hpq_edge.errors import NotFoundError, TooLargeError, UserError

MAX_WATCHES, MAX_EXAMPLES, MAX_NAME = 64, 32, 64
STARTED, STOPPED = "watch_started", "watch_stopped"


def check(name: str, examples: int) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME) or "/" in name:
        raise UserError(f"A watch cannot be called {name[:80]!r}; use 1 to {MAX_NAME} printable characters and no /.")
    if examples > MAX_EXAMPLES:
        raise TooLargeError(f"A watch takes {MAX_EXAMPLES} examples at most; give it fewer.")


def put(db: Connection, name: str, images: list[bytes]) -> None:
    if db.execute("SELECT count(DISTINCT name) FROM watches WHERE name != ?", (name,)).fetchone()[0] >= MAX_WATCHES:
        raise TooLargeError(f"There are {MAX_WATCHES} watches already; remove one first.")
    db.execute("DELETE FROM watches WHERE name = ?", (name,))
    db.executemany("INSERT INTO watches VALUES (?, ?, ?)", [(name, *example) for example in enumerate(images)])
    add_to_fact(db, "watch_changes", 1)


def require(db: Connection, name: str) -> None:
    if not db.execute("SELECT 1 FROM watches WHERE name = ?", (name,)).fetchone():
        raise NotFoundError(f"No watch is called {name!r}; `hpq-edge watches` lists them.")


def remove(db: Connection, name: str) -> None:
    require(db, name)
    db.execute("DELETE FROM watches WHERE name = ?", (name,))
    add_to_fact(db, "watch_changes", 1)


def examples(db: Connection) -> dict[str, list[bytes]]:
    found: dict[str, list[bytes]] = {}
    for name, image in db.execute("SELECT name, image FROM watches ORDER BY name, number"):
        found.setdefault(name, []).append(image)
    return found


def matching(db: Connection) -> set[tuple[str, str]]:
    """The watches and streams whose last event is a start."""
    query = "SELECT watch, stream, type, max(id) FROM events WHERE watch NOTNULL GROUP BY watch, stream"
    return {(watch, stream) for watch, stream, kind, _ in db.execute(query) if kind == STARTED}


def listing(db: Connection) -> list[dict]:
    now, counts = sorted(matching(db)), db.execute("SELECT name, count(*) FROM watches GROUP BY name").fetchall()
    return [{"name": name, "examples": count, "matching": [s for w, s in now if w == name]} for name, count in counts]
