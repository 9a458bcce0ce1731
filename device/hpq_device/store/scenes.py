"""Scenes: their landmark pictures, and the stretches of each stream that show them."""

import json
from collections.abc import Collection
from typing import Any

from hpq_device.records import Selection, Stretch
from hpq_device.store.database import IN_STREAM, Connection, parameters_of


def create(db: Connection, stream: str | None) -> int:
    """A scene with no stream holds what one `train` command was given."""
    number = db.execute("INSERT INTO scenes (stream) VALUES (?)", (stream,)).lastrowid
    assert number is not None
    return number


def count(db: Connection) -> int:
    """Those that streams have shown."""
    return db.execute("SELECT count(stream) FROM scenes").fetchone()[0]


def stream_of(db: Connection, scene: int) -> str | None:
    row = db.execute("SELECT stream FROM scenes WHERE id = ?", (scene,)).fetchone()
    return row["stream"] if row else None


def enter(db: Connection, stream: str, frame: int, scene: int) -> None:
    db.execute("INSERT OR REPLACE INTO stretches VALUES (?, ?, ?)", (stream, frame, scene))


def recent(db: Connection, stream: str, limit: int) -> list[int]:
    """The stream's scenes, the most recently visited first."""
    query = "SELECT scene FROM stretches WHERE stream = ? GROUP BY scene ORDER BY max(frame) DESC LIMIT ?"
    return [row[0] for row in db.execute(query, (stream, limit))]


def stretches(db: Connection, stream: str | None, limit: int = -1) -> list[Stretch]:
    """The stream's last stretches, in order."""
    query = "SELECT frame, scene FROM stretches WHERE stream = ? ORDER BY frame DESC LIMIT ?"
    return [Stretch(*row) for row in db.execute(query, (stream, limit))][::-1]


def add_landmark(db: Connection, scene: int, image: bytes, time: float) -> None:
    query = "INSERT INTO landmarks SELECT ?1, coalesce(max(slot) + 1, 0), ?2, ?3 FROM landmarks WHERE scene = ?1"
    db.execute(query, (scene, image, time))


def landmarks(db: Connection, scene: int) -> list[bytes]:
    return [row[0] for row in db.execute("SELECT image FROM landmarks WHERE scene = ? ORDER BY slot", (scene,))]


def remove_landmarks(db: Connection, scene: int) -> None:
    db.execute("DELETE FROM landmarks WHERE scene = ?", (scene,))


def selected_pictures(selection: Selection, cut_streams: Collection[str]) -> tuple[str, dict[str, Any]]:
    """The condition, and its parameters, for the selected rows of a table with a scene and a time.

    Format 1 stored some pictures with no time. They go when their stream loses frames, since they may show those.
    """
    in_range = f"scene IN (SELECT id FROM scenes WHERE {IN_STREAM}) AND round(time, 3) BETWEEN :since AND :end"
    lost_frames = f"stream IN (SELECT value FROM json_each(:cut)) OR ({IN_STREAM} AND (stream ISNULL OR NOT :timed))"
    condition = f"(({in_range}) OR (time ISNULL AND scene IN (SELECT id FROM scenes WHERE {lost_frames})))"
    return condition, {**parameters_of(selection), "cut": json.dumps(list(cut_streams)), "timed": selection.is_timed}


def delete(db: Connection, selection: Selection, cut_streams: Collection[str]) -> None:
    """Deletes the selected landmarks. The scenes themselves go only with their whole stream."""
    condition, parameters = selected_pictures(selection, cut_streams)
    db.execute(f"DELETE FROM landmarks WHERE {condition}", parameters)
    if not selection.is_timed:
        for table in ("scenes", "stretches"):
            db.execute(f"DELETE FROM {table} WHERE {IN_STREAM}", parameters)
