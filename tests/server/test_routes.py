import json

import msgpack
import numpy as np
import pytest

from hpq_server.http.wire import MAX_BODY_BYTES
from testbed.commands import running_daemon
from tests.server.conftest import FILES, IMAGES


def test_encode_gives_the_stored_code_in_every_form(server):
    stored = server.get("/v1/codes", params={"after": 4, "limit": 2}).json()["codes"]
    assert server.post("/v1/encode", content=FILES[4]).json() == {"generation": 0, "code": stored[0]["code"]}
    several = server.post(
        "/v1/encode", files=[("image", file) for file in FILES[4:6]], headers={"Accept": "application/msgpack"}
    )
    assert msgpack.unpackb(several.content)["code"] == [run["code"] for run in stored]


def test_search_by_image_and_by_id(server):
    hits = server.post("/v1/search?k=200", content=FILES[70]).json()["hits"]
    assert len(hits) == len(IMAGES)
    assert hits[0]["source"].endswith("/70.jpg")
    assert [hit["distance"] for hit in hits] == sorted(hit["distance"] for hit in hits)
    again = server.get("/v1/search", params={"id": hits[0]["id"], "k": 5}).json()["hits"]
    assert (again[0]["id"], again[0]["distance"]) == (hits[0]["id"], 0)
    in_first_scene = server.post("/v1/search?k=200&scene=1", content=FILES[70]).json()["hits"]
    assert sorted(hit["frame"] for hit in in_first_scene) == list(range(60))
    assert server.get(f"/v1/thumbnails/{hits[0]['id']}").headers["content-type"] == "image/jpeg"


def test_codebooks_lie_on_their_hyperboloids(server):
    assert server.get("/v1/generations/0").json()["size"] == [128, 128]
    books = server.get("/v1/generations/0/codebooks").json()
    words = np.array(books["codewords"])
    assert words.shape == (8, 8, 17)
    norms = (words[..., 1:] ** 2).sum(-1) - words[..., 0] ** 2
    np.testing.assert_allclose(norms * np.array(books["curvatures"])[:, None], -1, rtol=1e-4)


def test_events_come_as_a_list_and_as_a_stream(server):
    shift = server.get("/v1/events").json()["events"][0]
    assert (shift["type"], shift["frame"]) == ("shift", 60)
    with server.stream("GET", "/v1/events", headers={"Accept": "text/event-stream"}) as stream:
        assert json.loads(next(line for line in stream.iter_lines() if line.startswith("data: "))[6:]) == shift


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("POST", "/v1/encode", {}, 400),
        ("POST", "/v1/encode", {"content": b"text"}, 400),
        ("POST", "/v1/encode", {"content": FILES[0][:700]}, 400),
        ("POST", "/v1/encode", {"content": b"x", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 400),
        ("POST", "/v1/encode", {"content": iter([bytes(MAX_BODY_BYTES + 1)])}, 413),
        ("POST", "/v1/encode?generation=9", {"content": FILES[0]}, 404),
        ("GET", "/v1/encode", {}, 405),
        ("POST", "/v1/search?k=0", {"content": FILES[0]}, 400),
        ("POST", "/v1/search?k=ten", {"content": FILES[0]}, 400),
        ("POST", "/v1/search?k=99999999", {"content": FILES[0]}, 400),
        ("GET", "/v1/search", {}, 400),
        ("POST", "/v1/search?stream=fotos", {"content": FILES[0]}, 404),
        ("GET", "/v1/search?id=1&stream=fotos", {}, 404),
        ("POST", "/v1/search?since=1714567890&until=1714560000", {"content": FILES[0]}, 400),
        ("GET", "/v1/search?id=999999", {}, 404),
        ("GET", "/v1/codes?limit=-1", {}, 400),
        ("GET", f"/v1/generations/{10**30}", {}, 404),
        ("GET", "/nowhere", {}, 404),
        ("GET", "/v1/status", {"headers": {"Host": "rebound.example"}}, 403),
        ("POST", "/v1/encode", {"content": FILES[0], "headers": {"Origin": "http://other.example"}}, 403),
    ],
)
def test_a_bad_request_gets_a_4xx_with_a_sentence(server, method, path, options, status):
    reply = server.request(method, path, **options)
    assert reply.status_code == status
    assert reply.json()["error"].endswith(".")


def test_a_token_guards_everything_but_health(state):
    with running_daemon(state, "--stream", "demo", "--no-train", "--set", "token=letmein") as server:
        assert server.get("/v1/status").status_code == 401
        assert server.get("/v1/status", headers={"Authorization": "Bearer letmein"}).status_code == 200
        assert server.get("/healthz").status_code == 200
