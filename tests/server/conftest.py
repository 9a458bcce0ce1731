import shutil

import pytest

from hpq_edge.images import to_jpeg
from testbed.commands import running_daemon, wait_for
from testbed.media import pictures, write_folder

IMAGES = [image for scene in (0, 1) for image in pictures(60, scene, size=128)]
FILES = [to_jpeg(image) for image in IMAGES]


@pytest.fixture(scope="module")
def server(first_state, tmp_path_factory):
    """A daemon that has stored two scenes of photographs. Its `folder` holds `state` and `photos`."""
    folder = tmp_path_factory.mktemp("server")
    state, photos = shutil.copytree(first_state, folder / "state"), write_folder(folder / "photos", IMAGES)
    quick = ("--set", "head_steps=60", "--set", "precision=fp32", "--scope", "head")
    with running_daemon(state, "--stream", photos, "--no-train", *quick) as client:
        wait_for(lambda: client.get("/v1/status").json()["frames"] == len(IMAGES))
        client.folder, client.url = folder, str(client.base_url).rstrip("/")
        yield client
