"""Each protocol with a real client."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import faiss
import msgpack
import numpy as np
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from hpq_edge import Encoder
from hpq_edge.errors import UserError
from hpq_server.app import ENDPOINTS
from hpq_server.client import Client, ServerError
from testbed.commands import cli, free_port, process_family, running_daemon, wait_for
from testbed.media import pictures, write_folder
from tests.needs import needs
from tests.server.conftest import FILES, IMAGES

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def encoder(first_state):
    return Encoder(first_state / "generations/0")


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (True, "deflate")])
def test_tritonclient_gets_the_onnx_files_tensors(server, encoder, binary, compression):
    http = pytest.importorskip("tritonclient.http")
    with http.InferenceServerClient(server.url.removeprefix("http://")) as triton:
        assert triton.is_server_live() and triton.is_server_ready() and triton.is_model_ready("hpq", "0")
        assert not triton.is_model_ready("hpq", "7")
        assert triton.get_model_metadata("hpq")["outputs"][2] == {
            "name": "features",
            "datatype": "FP32",
            "shape": [-1, 1280],
        }
        image = http.InferInput("image", [3, 128, 128, 3], "UINT8").set_data_from_numpy(np.array(IMAGES[:3]), binary)
        outputs = (
            None
            if binary
            else [http.InferRequestedOutput(name, name == "table") for name in ("features", "table", "code")]
        )
        result = triton.infer("hpq", [image], "0", outputs, "mine", request_compression_algorithm=compression)
        assert result.get_response()["id"] == "mine"
        for name, expected in encoder.encode(IMAGES[:3])._asdict().items():
            np.testing.assert_allclose(result.as_numpy(name), expected, rtol=1e-5)
        small = http.InferInput("image", [1, 8, 8, 3], "UINT8").set_data_from_numpy(np.zeros((1, 8, 8, 3), np.uint8))
        with pytest.raises(http.InferenceServerException, match=r"\[N, 128, 128, 3\]"):
            triton.infer("hpq", [small])


def test_prometheus_parses_the_metrics(server):
    server.post("/v1/encode", content=FILES[0])
    samples = [
        sample for family in text_string_to_metric_families(server.get("/metrics").text) for sample in family.samples
    ]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["hpq_frames_total",] == values["hpq_stream_frames_total", "photos"] == len(IMAGES)
    assert values["hpq_healthy",] == values["hpq_stream_up", "photos"] == 1
    assert values["hpq_request_seconds_count", "/v1/encode"] >= 1


def test_every_data_route_speaks_msgpack(server):
    paths = [e.path for e in ENDPOINTS if e.method == "GET" and not isinstance(e.returns, str)]
    for path in paths:
        path = path.format(number=0, model="hpq", version=0) + "?id=1" * (path == "/v1/search")
        packed, plain = server.get(path, headers={"Accept": "application/msgpack"}), server.get(path)
        assert packed.status_code == 200
        assert msgpack.unpackb(packed.content).keys() == plain.json().keys()


def test_server_sent_events_resume_from_an_id(server):
    with Client(server.url) as client:
        client.watch("road", IMAGES[70:73])
        write_folder(server.folder / "photos/more", [IMAGES[71], IMAGES[0]])
        ids = wait_for(lambda: len(ids := [event.id for event in client.events()]) >= 3 and ids)
    with server.stream(
        "GET", "/v1/events", headers={"Accept": "text/event-stream", "Last-Event-ID": str(ids[-2])}
    ) as stream:
        assert next(line for line in stream.iter_lines() if line.startswith("id: ")) == f"id: {ids[-1]}"


def test_the_client_takes_any_form_of_image_and_raises_the_servers_sentence(server, encoder):
    with Client(server.url) as client:
        assert client.encode([IMAGES[3], FILES[70]]).code == encoder.encode([IMAGES[3], FILES[70]]).code.tolist()
        [hit] = client.search(FILES[70], 1, stream="photos")
        assert client.search(hit.id, 1)[0].frame == hit.frame == 70
        assert [run.id for run in client.codes(page=50)] == list(range(1, client.status().frames + 1))
        assert client.latest_codes()[0].id == client.moments(1)[0].id
        assert client.timelines()[0].scenes[1].frame == 60
        assert client.manifest(0).codebooks == len(client.codebooks(0).curvatures) == len(client.exemplars(0))
        assert (
            client.sample(max(client.exemplars(0)[0], key=lambda word: word.share).samples[0])[:2]
            == client.picture("photos")[:2]
        )
        assert (client.use(0).pinned, client.generations()[0].pinned, client.use(None).pinned) == (True, True, False)
        with pytest.raises(ServerError, match="No watch") as refused:
            client.unwatch("no such thing?")
        assert refused.value.status == 404
    with pytest.raises(ServerError, match="does not answer"):
        Client(f"http://127.0.0.1:{free_port()}").status()


def test_the_encoder_takes_any_form_of_image_without_torch(encoder, first_state, tmp_path):
    from PIL import Image

    Image.fromarray(big := pictures(1, size=200)[0]).save(path := tmp_path / "a.png")
    forms = [
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        big,
        np.dstack([big, np.full((200, 200), 255, np.uint8)]),
    ]
    assert all((encoder.encode(form).table == encoder.encode(big[None]).table).all() for form in forms)
    with pytest.raises(UserError, match="uint8"):
        encoder.encode(big / 255)
    script = "import sys, hpq_edge; hpq_edge.Encoder(sys.argv[1]).encode(sys.argv[2]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, first_state / "generations/0/encoder.onnx", path], check=True)


def test_the_archive_in_numpy_parquet_and_stock_faiss(server, encoder, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    for ending in ("npy", "PARQUET", "faiss"):
        cli("codes", "--out", tmp_path / f"codes.{ending}", "--state", server.folder / "state")
    runs, array = server.runs(), np.load(tmp_path / "codes.npy")
    assert [
        {key: row[key] for key in runs[0]} for row in parquet.read_table(tmp_path / "codes.PARQUET").to_pylist()
    ] == runs
    assert all(array[key].tolist() == [run[key] for run in runs] for key in runs[0])
    scores, ids = faiss.read_index(str(tmp_path / "codes.faiss")).search(
        encoder.encode(FILES[70]).table.reshape(1, -1), len(runs)
    )
    distances = encoder.encode(FILES[70]).distances(array["code"])[0]
    assert dict(zip(ids[0].tolist(), -scores[0], strict=True)) == pytest.approx(
        dict(zip(array["moment"].tolist(), distances, strict=True)), rel=1e-5
    )


def test_the_manuals_examples_run(server, monkeypatch):
    monkeypatch.chdir(server.folder)
    cli("export", "--state", "state", "--out", "model")
    cli("codes", "--state", "state", "--out", "codes.faiss")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) == 4
    for example in examples:
        exec(example.replace("http://127.0.0.1:8470", server.url), {})


@needs("mosquitto")
def test_events_reach_an_mqtt_broker_that_was_down_when_they_happened(state, tmp_path):
    from paho.mqtt import client as mqtt

    port, received = free_port(), []
    (tmp_path / "users").write_text("me:s3cret/@\n")
    subprocess.run(["mosquitto_passwd", "-U", tmp_path / "users"], check=True)
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nuser root\npassword_file {tmp_path / 'users'}\n")
    photos = write_folder(tmp_path / "photos", [IMAGES[0], IMAGES[70]])
    cli("watches", "add", "road #1", photos / "1.jpg", "--state", state)
    address = f"mqtt://me:s3cret/@@127.0.0.1:{port}/site/yard"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(running_daemon(state, "--stream", photos, "--no-train", "--mqtt", address))
        wait_for(lambda: "watch_started" in server.get("/v1/events").text)
        broker = stack.enter_context(subprocess.Popen(["mosquitto", "-c", tmp_path / "broker.conf"]))
        stack.callback(broker.terminate)
        listener = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        listener.username_pw_set("me", "s3cret/@")
        listener.on_connect = lambda client, *_: client.subscribe("site/yard/#", 1)
        listener.on_message = lambda client, _, message: received.append((message.topic, message.payload))
        listener.connect_async("127.0.0.1", port)
        listener.loop_start()
        stack.callback(listener.loop_stop)
        wait_for(
            lambda: {("site/yard/watches/photos/road _1", b"ON"), ("site/yard/status", b"online")} <= set(received), 60
        )
        write_folder(photos / "then", [IMAGES[1]])
        event = json.loads(wait_for(lambda: dict(received).get("site/yard/events/watch_stopped"), 60))
        assert event == server.get("/v1/events").json()["events"][-1]
        server.process.kill()
        wait_for(lambda: ("site/yard/status", b"offline") in received, 60)
    assert "s3cret" not in server.log.read_text()


@needs("mosquitto")
def test_a_brokers_bad_certificate_is_named_and_can_be_pinned(state, tmp_path):
    port, pem = free_port(), tmp_path / "broker.pem"
    trustme.CA().issue_cert("broker.example").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = f"listener {port} 127.0.0.1\nuser root\nallow_anonymous true\ncertfile {pem}\nkeyfile {pem}\n"
    (tmp_path / "broker.conf").write_text(settings)
    options = ("--stream", "demo", "--no-train", "--mqtt", f"mqtts://127.0.0.1:{port}")
    with (
        (tmp_path / "broker.log").open("w") as log,
        process_family(["mosquitto", "-c", tmp_path / "broker.conf"], stderr=log),
    ):
        with running_daemon(state, *options) as server:
            pin = wait_for(lambda: re.search(r"not trusted .*\['(.*)'\]", server.log.read_text()))[1]
        assert "New client connected" not in (tmp_path / "broker.log").read_text()
        with running_daemon(state, *options, "--set", f"trusted_certificates={pin}"):
            wait_for(lambda: "New client connected" in (tmp_path / "broker.log").read_text())


def test_schemathesis_finds_nothing(server, tmp_path):
    pytest.importorskip("schemathesis")
    command = [Path(sys.executable).with_name("schemathesis"), "--config-file", ROOT / "tests/server/schemathesis.toml"]
    options = ["--max-examples", "8", "--generation-deterministic", "--no-color"]
    done = subprocess.run(
        [*command, "run", f"{server.url}/openapi.json", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
