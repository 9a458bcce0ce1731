"""Kills, power cuts and failed writes for a real daemon. The tests take a few; benchmarks/faults.py takes them all."""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path

import msgspec

from hpq_device.daemon import changes
from hpq_device.jobs import rounds
from hpq_device.models import health
from hpq_device.models.cache import Models
from hpq_device.records import Selection
from hpq_device.search.crops import Crop
from hpq_device.search.service import SearchService
from hpq_device.store import budget, generations, samples
from hpq_device.store.folder import State
from hpq_device.store.status import read_status
from hpq_edge.job import Kept, Outcome
from hpq_edge.settings import Settings
from testbed.commands import attempt, running_daemon, wait_for
from testbed.media import pictures, write_folder, write_video

SECTOR = 512


def with_shim(work, state, **variables):
    """The environment that preloads shim.c, which records syncs and fails writes under the state folder."""
    if not (library := work / "shim.so").exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("shim.c")], check=True)
    faults = {f"FAULT_{name.upper()}": str(value) for name, value in {"root": state, **variables}.items()}
    return {**os.environ, "LD_PRELOAD": str(library), **faults}


def counted_bytes(db):
    """The archive's size by adding up its rows, to hold the running totals against."""
    sizes = {"blocks": "bytes", "entries": "bytes", "thumbnails": "length(image)"}
    return sum(db.execute(f"SELECT total({size}) FROM {table}").fetchone()[0] for table, size in sizes.items())


def check_whole(path):
    """Opens a state folder, uses every part of it, and returns its status."""
    state = State(path)
    with contextlib.closing(state.db) as db:
        assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        for row in generations.listing(state):
            assert row.kept != "damaged"
            assert row.kept != "whole" or not health.damage(state.generation(row.generation))
        assert budget.used_bytes(db) == counted_bytes(db)
        status = read_status(state)
        assert status.frames == db.execute("SELECT coalesce(max(last_frame) + 1, 0) FROM blocks").fetchone()[0]
        hits = SearchService(Models(state)).by_picture([(Crop(None), pictures(1)[0])], 10_000, Selection())
        assert {hit.generation for hit in hits} == {row[0] for row in db.execute("SELECT generation FROM blocks")}
    return status


def finished_round(path, model):
    """Leaves what `train` leaves when its trainer is done, for the daemon to store, gate-approved, and swap to."""
    state = State(path)
    with contextlib.closing(state.db) as db:
        material = list(samples.read(db, pool=True))
        folder = rounds.prepare(state, "round", Settings(), material)
    shutil.copytree(model, folder.candidate)
    kept = [Kept(index, "medium", 0) for index in range(0, len(material), 2)]
    folder.write_outcome(Outcome(accepted=True, reason="made by a test", kept=kept))
    (state.inbox / "round.request").write_bytes(msgspec.msgpack.encode(changes.StoreRound()))


def treat_as_synced(state, synced):
    """Starts the shim's record of what is safely on disk with all that is there now."""
    shutil.rmtree(synced, ignore_errors=True)
    synced.mkdir()
    for path in (state, *state.rglob("*")):
        copy = synced / str(path.stat().st_ino)
        if path.is_dir():
            copy.write_text("\n".join(entry.name for entry in path.iterdir()))
        elif state / "round" not in path.parents:
            os.link(path, copy.with_suffix(".keep"))
            (shutil.copyfile if "sqlite" in path.name else os.link)(path, copy)


def after_power_cut(source, target, synced, rng):
    """Copies a folder as a disk might hold it: what was not synced is lost, cut short, or there in random sectors."""
    target.mkdir()
    listing = synced / str(source.stat().st_ino)
    names = listing.read_text(errors="replace").splitlines() if listing.exists() else []
    for path in source.iterdir():
        copy = synced / str(path.stat().st_ino)
        if path.name not in names and rng.random() < 0.5:
            continue
        if path.is_dir():
            after_power_cut(path, target / path.name, synced, rng)
        elif copy.exists() and copy.samefile(path):
            os.link(path, target / path.name)
        else:
            old, new, fate = copy.read_bytes() if copy.exists() else b"", path.read_bytes(), rng.randrange(3)
            if fate == 1:
                old = new[: (cut := rng.randint(0, len(new)))] + old[cut:]
            elif fate == 2 and old != new:
                choices = (
                    (old[at : at + SECTOR].ljust(SECTOR, b"\0"), new[at : at + SECTOR])
                    for at in range(0, len(new), SECTOR)
                )
                old = b"".join(map(rng.choice, choices))[: len(new)]
            (target / path.name).write_bytes(old)


def kills(state, work, count, seed=0, training=False):
    """Yields after each kill that the state survived, both as it lies and after a power cut at the same instant."""
    rng, synced, model = random.Random(seed), work / "synced", shutil.copytree(state / "generations/0", work / "model")
    tour = [image for scene in range(4) for image in pictures(150, scene)]
    video = write_video(work / "tour.mp4", tour * (1 + count * (12 if training else 1)))
    chosen = ["archive_megabytes=0.03", "kept_generations=3", "round_samples=16", "head_steps=20", "precision=fp32"]
    options = ["--stream", video, "--fps", 300, "--train" if training else "--no-train", "--scope", "head"]
    options += [word for setting in chosen for word in ("--set", setting)]
    for _ in range(count):
        if training:
            shutil.rmtree(state / "round", ignore_errors=True)  # or its outcome would pass for the next round's
            with contextlib.closing(sqlite3.connect(state / "state.sqlite")) as db, db:
                db.execute("DELETE FROM samples")  # so that the tour is new material again
        elif rng.random() < 0.5:
            finished_round(state, model)
        treat_as_synced(state, synced)
        with running_daemon(state, *options, env=with_shim(work, state, synced=synced)) as server:
            if training:
                wait_for(
                    (state / "round/outcome.json").exists if rng.random() < 0.7 else (state / "round/job.json").exists
                )
            time.sleep(rng.uniform(0, 2.5) if training else rng.choice((rng.uniform(0, 2.5), rng.uniform(0.45, 0.7))))
            before = server.status()
            time.sleep(rng.uniform(0, 0.05))
            server.process.kill()
            server.process.wait()
        after_power_cut(state, cut := work / "cut", synced, rng)
        for folder in (state, cut):
            after = check_whole(folder)
            assert all(getattr(after, key) >= before[key] for key in ("frames", "generation", "rounds", "scenes"))
        shutil.rmtree(state)
        cut.rename(state)
        for leftover in (state / "inbox").glob("*"):
            leftover.unlink()
        yield after


def failed_writes(state, work, chosen):
    """A short run stores 20 images and a round. Yields for each N of `chosen(writes)` that its Nth write may fail."""
    photos, trial, tally = write_folder(work / "photos", pictures(20)), work / "trial", work / "tally"
    command = ("daemon", "--once", "--no-train", "--port", 0, "--stream", photos, "--state", trial)

    def run(**faults):
        shutil.rmtree(trial, ignore_errors=True)
        shutil.copytree(state, trial)
        finished_round(trial, state / "generations/0")
        return attempt(*command, env=with_shim(work, trial, **faults))

    assert run(count=tally).returncode == 0
    assert check_whole(trial).generation == 1
    for nth in chosen(tally.stat().st_size):
        done = run(nth=nth)
        assert "Traceback" not in done.stderr, (nth, done.stderr)
        if done.returncode:
            check_whole(trial)
            assert attempt(*command).returncode == 0
        assert check_whole(trial).frames == 20
        yield done.returncode == 0
