"""The example images that users have named."""

from hpq_device.records import Watch
from hpq_device.store import events
from hpq_device.store.database import Connection
from hpq_edge.errors import NotFoundError, TooLargeError, UserError

MAX_WATCHES, MAX_EXAMPLES, MAX_NAME = 64, 32, 64
ANY_STREAM = ""  # such examples serve the streams that have none cut for them


def check(name: str, examples: int) -> None:
    """Refuses a name or a number of examples that no watch may have."""
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME) or "/" in name:
        raise UserError(f"A watch cannot be called {name[:80]!r}; use 1 to {MAX_NAME} printable characters and no /.")
    if examples > MAX_EXAMPLES:
        raise TooLargeError(f"A watch takes {MAX_EXAMPLES} examples at most; give it fewer.")


def put(db: Connection, name: str, examples: dict[str, list[bytes]]) -> None:
    """Stores a watch's JPEGs for each stream, in place of any watch of that name."""
    if db.execute("SELECT count(DISTINCT name) FROM watches WHERE name != ?", (name,)).fetchone()[0] >= MAX_WATCHES:
        raise TooLargeError(f"There are {MAX_WATCHES} watches already; remove one first.")
    db.execute("DELETE FROM watches WHERE name = ?", (name,))
    rows = [(name, stream, number, image) for stream, images in examples.items() for number, image in enumerate(images)]
    db.executemany("INSERT INTO watches VALUES (?, ?, ?, ?)", rows)


def require(db: Connection, name: str) -> None:
    if not db.execute("SELECT 1 FROM watches WHERE name = ?", (name,)).fetchone():
        raise NotFoundError(f"No watch is called {name!r}; `hpq-edge watches` lists them.")


def remove(db: Connection, name: str) -> None:
    require(db, name)
    db.execute("DELETE FROM watches WHERE name = ?", (name,))


def examples_for(db: Connection, stream: str) -> dict[str, list[bytes]]:
    """Each watch's examples, as that stream's frames are compared with them."""
    found: dict[str, dict[int, bytes]] = {}
    query = "SELECT name, number, image FROM watches WHERE stream IN (?, ?) ORDER BY name, stream, number"
    for name, number, image in db.execute(query, (ANY_STREAM, stream)):
        found.setdefault(name, {})[number] = image  # the stream's own come last
    return {name: list(images.values()) for name, images in found.items()}


def listing(db: Connection) -> list[Watch]:
    matching = sorted(events.matching_watches(db))
    counts = db.execute("SELECT name, count(DISTINCT number) FROM watches GROUP BY name").fetchall()
    return [Watch(name, count, [stream for watch, stream in matching if watch == name]) for name, count in counts]
