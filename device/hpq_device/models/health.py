"""Finds a generation whose files are damaged, and falls back to the last good one."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from hpq_device.store import events, generations
from hpq_device.store.database import Connection
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.errors import UserError


def damage(folder: Path) -> str | None:
    """What is wrong with a generation's files, if anything."""
    try:
        bundle.read_encoder_graph(folder)
        for path in folder.glob("*.safetensors"):
            with safe_open(path, "numpy"):
                pass
    except UserError as error:
        return str(error)
    except (SafetensorError, OSError):
        return f"The weights in {folder} are damaged; restore them."
    return None


def fall_back(state: State, db: Connection) -> None:
    """Sets a damaged live generation aside, until one that is whole is live. Roll `db` back if this raises.

    Nothing is deleted, and `generations use N` takes a restored generation back.
    """
    while (live := generations.live(db)) is not None and (problem := damage(state.generation(live))):
        generations.set_kept(db, live, "damaged")
        if generations.latest(db) is None:
            raise UserError(f"{problem} No other generation is whole.")
        events.record(db, "generation_damaged", generation=live, reason=problem)
        generations.pin(db, None)
