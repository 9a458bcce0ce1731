import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from hpq_edge.job import Job, RoundFolder
from hpq_edge.settings import Settings
from testbed.commands import cli

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run two at a time, and spinning threads would fight
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real images and videos in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def small_first(tmp_path_factory):
    """Generation 0 of the default backbone at 64 pixels."""
    from hpq_export.jobs import run_job

    folder, chosen = RoundFolder(tmp_path_factory.mktemp("first")), Settings(size=64)
    folder.write_job(Job(kind="first", model=chosen.model(), training=chosen.training))
    run_job(folder, lambda *_: None)
    return folder.candidate


@pytest.fixture(scope="session")
def first_state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-state")
    cli("export", "--state", folder / "state", "--out", folder / "bundle")
    return folder / "state"


@pytest.fixture
def state(first_state, tmp_path):
    """A state folder that holds generation 0 and nothing else."""
    return Path(shutil.copytree(first_state, tmp_path / "state"))
