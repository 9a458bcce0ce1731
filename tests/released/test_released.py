"""State folders and bundles that released commits wrote (see freeze.py) open whole."""

import contextlib
import json
import sqlite3
import subprocess
from pathlib import Path

import pytest

from hpq_device.capture.known_files import mark
from hpq_edge import Encoder
from testbed.commands import cli, ingest, running_daemon


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def site(request, tmp_path):
    """A folder with the release's `state`, its `bundle`, its inputs and its `answers.json`."""
    subprocess.run(["tar", "-xf", Path(__file__).with_name(f"format-{request.param}.tar.xz")], cwd=tmp_path, check=True)
    return tmp_path


def answers_of(site):
    text = (site / "answers.json").read_text()
    # Only the queries have moved. What is stored still names the place where it was read.
    answers = json.loads(text)
    for question, records in answers.items():
        if question.startswith(("encode", "search")):
            for record in records:
                record.pop("source" if question.startswith("encode") else "query")
    del answers["site"], answers["status"][0]["bytes"]
    return answers


def assert_holds(now, then):
    """All that the release said is still said. New fields may stand beside it."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        assert len(now) == len(then)
        for new, old in zip(now, then, strict=True):
            assert_holds(new, old)
    else:
        assert now == (pytest.approx(then, rel=0, abs=2e-3) if isinstance(then, float) else then)


def by_id(record):
    """Hits without their order and distance, which a later release may improve."""
    for hit in record.get("hits", []):
        del hit["distance"]
    record.get("hits", []).sort(key=lambda hit: hit["id"])
    return record


def test_every_answer_of_the_release_still_holds(site, monkeypatch):
    monkeypatch.chdir(site)
    answers = answers_of(site)
    runs = answers.pop("/v1/codes")
    for question, records in answers.items():
        assert_holds(list(map(by_id, cli(*question.split(), "--state", "state"))), list(map(by_id, records)))
    (site / "nothing").mkdir()
    with running_daemon(site / "state", "--stream", site / "nothing", "--no-train") as server:
        assert_holds(server.runs(), runs)
        assert all(server.get(f"/v1/thumbnails/{run['id']}").status_code == 200 for run in runs)


def test_it_goes_on_storing_and_learning(site):
    options = ("--state", site / "state", "--port", 0, "--set", "head_steps=20", "--set", "gate=false")
    [status] = cli("daemon", "--once", "--stream", "demo", *options)
    assert status["frames"] == 470 + 1800
    assert status["generation"] > 1


def test_its_bundle_gives_the_same_codes_alone_and_imported(site):
    codes = [record["code"] for record in answers_of(site)["encode photos"]]
    assert Encoder(site / "bundle").encode([site / f"photos/{n}.jpg" for n in range(20)]).code.tolist() == codes
    cli("generations", "import", site / "bundle", "--state", site / "new")
    assert [record["code"] for record in cli("encode", site / "photos", "--state", site / "new")] == codes


def test_a_still_stretch_can_be_deleted_by_time(site):
    """The video's last 30 s are one run, of which the release stored only the start."""
    selection = ("--since", "2024-05-01T12:00:20Z", "--until", "2024-05-01T12:00:29Z")
    assert cli("delete", *selection, "--state", site / "state")[0]["frames"] == 100


def test_the_files_that_the_release_read_are_not_read_again_even_once_they_move(site):
    # A release knew a file by a hash of its path, so those of the place where the files are now take their places.
    read_at = Path(json.loads((site / "answers.json").read_text())["site"])
    with contextlib.closing(sqlite3.connect(site / "state/state.sqlite")) as db, db:
        for path in [site / "yard.mp4", *site.glob("photos/*")]:
            version = path.stat().st_size, path.stat().st_mtime_ns
            marks = mark(path, *version), mark(read_at / path.relative_to(site), *version)
            assert db.execute("UPDATE files SET fingerprint = ? WHERE fingerprint = ?", marks).rowcount == 1
    streams = ("--stream", f"yard={site / 'yard.mp4'}")
    assert ingest(site / "state", f"photos={site / 'photos'}", *streams)["frames"] == 470
    (site / "photos/0.jpg").rename(site / "photos/first.jpg")
    assert ingest(site / "state", f"photos={site / 'photos'}", *streams)["frames"] == 470
