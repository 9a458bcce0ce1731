"""Deleting takes just what was selected, and for good."""

import contextlib
import os
import pty
import sqlite3
import subprocess
import time
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpq_device.records import Deleted, Selection
from hpq_device.store import archive, budget, deletion, events, facts
from hpq_device.store.deletion import DeletionProgress
from hpq_device.store.facts import Fact
from testbed.commands import COMMAND, attempt, cli, ingest, refusal, running_daemon, wait_for
from testbed.faults import counted_bytes
from testbed.media import NOON, modified_at, pictures, write_folder, write_video
from tests.device.store.archives import (
    MANIFEST,
    empty_archive,
    everything_small,
    filled_archive,
    frame_by_frame,
    frames_in,
)

JPEG_START = b"\xff\xd8\xff\xe0\x00\x10JFIF"
QUICK_ROUND = ("--scope", "head", "--set", "precision=fp32", "--set", "gate=false")


def pictures_on_disk(state):
    # Another process reads them: closing a database file here would drop this process's locks on it.
    content = subprocess.check_output(["find", state, "-type", "f", "-exec", "cat", "{}", "+"])
    return content.count(JPEG_START)


@given(
    seed=st.integers(0, 99),
    ranges=st.lists(st.tuples(st.integers(0, 150), st.integers(0, 60)), min_size=1, max_size=3),
    stream=st.sampled_from(["a", None]),
    change=st.sampled_from([0.02, 0.5]),
)
def test_deleting_a_range_takes_its_frames_and_leaves_the_rest_as_it_was(seed, ranges, stream, change):
    short_steps = mock.patch.multiple(deletion, STEP_SECONDS=0, BLOCKS_A_COMMIT=2)
    with everything_small(), short_steps, filled_archive(seed, 300, change, drift=change / 2) as stored:
        for start, length in ranges:
            selection = Selection(stream, since=start / 10, until=(start + length) / 10)
            before, moments = frame_by_frame(stored.page().codes), stored.hits()
            had_picture = {row[0] for row in stored.db.execute("SELECT id FROM thumbnails")}
            kept = {key: frame for key, frame in before.items() if not selection.holds(key[0], frame[0])}
            assert deletion.preview(stored.db, selection)[0] == Deleted(len(before) - len(kept))

            progress = DeletionProgress()
            while progress.done < 1:
                progress = deletion.step(stored.db, selection, progress)

            runs, after = [], 0
            while (page := stored.page(after, 7)).codes:
                runs += page.codes
                after = page.next
            assert frame_by_frame(runs) == kept
            assert frames_in(runs) == frames_in(stored.hits()) == sorted(kept)
            assert progress.deleted == Deleted(len(before) - len(kept))
            latest = archive.latest_runs(stored.db, lambda number: MANIFEST)
            assert {run.stream: run.last_frame for run in latest} == dict(sorted(kept.keys()))
            still_shown = {moment.id for moment in moments if (moment.stream, moment.frame) in kept}
            assert {row[0] for row in stored.db.execute("SELECT id FROM thumbnails")} == still_shown & had_picture
            assert budget.used_bytes(stored.db) == counted_bytes(stored.db)


def test_what_is_left_of_a_split_run_is_listed_and_evicted_by_its_age():
    with everything_small(), empty_archive() as stored:
        for frame in range(200):  # one long run, and then a run and a moment for each frame
            stored.add("a", frame / 10, [0 if frame < 100 else 1 + frame % 7] * 8, np.eye(128)[max(frame - 99, 0)])
        stored.commit()
        for since in (2.05, 6.05):
            deletion.step(stored.db, Selection(since=since, until=since + 1), DeletionProgress())
        assert [moment.frame for moment in archive.newest_moments(stored.db, 2)] == [199, 198]
        assert [moment.frame for moment in archive.newest_moments(stored.db, 200)][-4:] == [100, 71, 31, 0]

        stored.hits()  # an index that knows the old frames
        budget.evict(stored.db, facts.count(stored.db, Fact.CODE_BYTES))
        stored.db.commit()
        left = frames_in(stored.hits())
        assert left == frames_in(stored.page().codes) == [("a", frame) for frame in range(left[0][1], 200)]
        assert left[0][1] > 100


def test_the_last_events_are_counted_across_deleted_ones():
    with empty_archive() as stored:
        for second in range(1, 21):
            events.record(stored.db, "novel", at=second, stream="a")
        events.delete(stored.db, Selection(since=16, until=19), ["a"])
        assert [event.time for event in events.after(stored.db, events.id_before_last(stored.db, 3))] == [14, 15, 20]


def test_a_range_inside_a_still_video_is_found_and_deleted_to_the_frame(state, tmp_path):
    ingest(state, write_video(tmp_path / "20240501_120000.mp4", pictures(1) * 900, rate=10))
    query = write_folder(tmp_path / "query", pictures(1))

    def between(since, until):
        return "--since", f"2024-05-01 {since}", "--until", f"2024-05-01 {until}", "--state", state

    assert len(cli("search", query, *between("12:00:10", "12:00:49"))[0]["hits"]) == 1
    assert cli("delete", *between("12:00:10", "12:00:49"))[0]["frames"] == 400
    assert cli("search", query, *between("12:00:10", "12:00:49"))[0]["hits"] == []
    assert cli("delete", *between("12:00:59", "12:01:00"))[0]["frames"] == 20
    hits = cli("search", query, "--since", "2024-05-01", "--until", "2024-05-01", "--state", state)[0]["hits"]
    assert sorted((hit["frame"], hit["last_frame"]) for hit in hits) == [(0, 99), (500, 589), (610, 899)]


def test_a_mistyped_time_deletes_nothing_and_a_terminal_is_asked(state, tmp_path):
    ingest(state, write_folder(tmp_path / "photos", pictures(5)))
    for words in (
        "--until 202605011430",
        "--until 1714567890000",
        "--since 3600",
        "--since 14.30",
        "--until 2099-01-01",
    ):
        assert "Invalid value" in refusal("delete", *words.split(), "--state", state)
    everything = ("delete", "--stream", "photos", "--state", state)
    assert cli(*everything, "--dry-run") == [{"frames": 5, "images": 5}]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    assert "Delete 5 frames and 5 training images of photos" in attempt(*everything, stdin=terminal).stderr
    assert cli("status", "--state", state)[0]["deleted"] == 0
    assert "Deleted 5 frames" in attempt(*everything, "--yes", stdin=terminal).stdout


def test_no_table_with_a_picture_or_a_time_is_forgotten(state, tmp_path):
    ingest(state, write_video(tmp_path / "clip.mp4", pictures(60) + pictures(60, 3)))
    kept_on_purpose = {
        "generations",  # when each was made
        "watches",  # the user's own examples
        "files",  # so that a deleted file is not read again
        "streams",  # likewise, for a camera's newest frames
    }
    db = sqlite3.connect(state / "state.sqlite")
    columns = "SELECT m.name, c.name FROM sqlite_master AS m, pragma_table_info(m.name) AS c WHERE m.type = 'table'"
    telling = ("image", "picture", "time", "earliest", "start", "frame", "descriptor")
    tables = {table for table, column in db.execute(columns) if any(word in column for word in telling)}
    tables -= {*kept_on_purpose, "file_marks"}

    def filled():
        return {table for table in tables if db.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]}

    assert filled() == tables, "make this test fill the new table"
    cli("delete", "--stream", "clip", "--state", state)
    assert filled() == set()


def test_deleting_through_a_running_daemon_leaves_no_picture_in_any_file(state, tmp_path):
    photos = write_folder(tmp_path / "photos", pictures(100, size=128))
    with running_daemon(state, "--stream", photos, "--set", "round_samples=16") as server:
        wait_for(lambda: (state / "round/job.json").exists() and server.frames() == 100)
        assert pictures_on_disk(state) > 100
        assert "No stream is called" in refusal("delete", "--stream", "fotos", "--state", state)
        assert cli("delete", "--stream", "photos", "--state", state)[0]["frames"] == 100
        assert pictures_on_disk(state) == 0
        assert server.get("/v1/codes").json() == {"codes": [], "next": 100, "evicted": True}
        assert server.get("/v1/picture?stream=photos").status_code == 404
        assert "round_failed" not in server.get("/v1/events").text
    assert pictures_on_disk(state) == 0  # nor did the frames that waited for the pool get there
    write_folder(photos / "more", pictures(3, 2))
    assert ingest(state, photos)["frames"] == 103


def test_a_reader_holds_up_the_deletion_but_not_the_camera(state, tmp_path):
    ingest(state, write_folder(tmp_path / "photos", pictures(20, size=128)))
    with running_daemon(state, "--stream", "demo", "--no-train", "--set", "thumbnails=false") as server:
        with contextlib.closing(sqlite3.connect(state / "state.sqlite")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM thumbnails").fetchall()
            command = subprocess.Popen(
                [*COMMAND, "delete", "--stream", "photos", "--state", state], stdin=subprocess.DEVNULL
            )
            wait_for(lambda: server.status()["deleted"])
            frames = server.frames()
            wait_for(lambda: server.frames() > frames + 60)
            assert command.poll() is None
        assert command.wait(60) == 0
        assert pictures_on_disk(state) == 0
        assert server.status()["dropped"] == 0


def test_deleting_stops_a_train_command_that_has_the_pictures(state, tmp_path):
    photos = write_folder(tmp_path / "photos", pictures(40, size=128))
    cli("daemon", "--once", "--stream", photos, "--state", state, "--port", 0, *QUICK_ROUND, "--set", "head_steps=20")
    others = write_folder(tmp_path / "others", pictures(40, 1, size=128))
    train = [*COMMAND, "train", others, "--state", state, *QUICK_ROUND]
    with subprocess.Popen(train, stderr=subprocess.PIPE, text=True) as training:
        wait_for((state / "round/job.json").exists)
        assert cli("delete", "--stream", "photos", "--state", state)[0]["images"] > 0
        assert pictures_on_disk(state) == 0
        assert "images were deleted" in training.stderr.read()


def test_what_train_was_given_is_deleted_by_its_own_time(state, tmp_path):
    photos = write_folder(tmp_path / "photos", pictures(40, size=128))
    for path in photos.iterdir():
        modified_at(path, NOON)
    cli("train", photos, "--state", state, *QUICK_ROUND, "--set", "head_steps=20")
    assert cli("delete", "--since", NOON + 1, "--state", state)[0]["images"] == 0
    assert cli("delete", "--until", NOON, "--state", state)[0]["images"] > 0
    assert pictures_on_disk(state) == 0


@pytest.mark.parametrize("selected", [("--stream", "other"), ("--until", NOON)], ids=["another stream", "nothing"])
def test_deleting_something_else_costs_neither_the_round_nor_the_waiting_frames(state, tmp_path, selected):
    ingest(state, write_folder(tmp_path / "other", pictures(3, 3)), "--set", "thumbnails=false")
    photos = write_folder(tmp_path / "photos", pictures(100, 1, size=128))
    with running_daemon(state, "--stream", photos, "--no-train", *QUICK_ROUND, "--set", "head_steps=200") as server:
        wait_for(lambda: server.frames("photos") == 100)
        settled = server.status()["pool"]
        assert server.post("/v1/rounds").status_code == 202
        wait_for((state / "round/job.json").exists)
        cli("delete", *selected, "--state", state)
        wait_for(lambda: server.status()["rounds"] == 1, 60)
        time.sleep(0.1)
    status = cli("status", "--state", state)[0]
    assert status["pool"] + sum(status["replay"].values()) > settled + 20
