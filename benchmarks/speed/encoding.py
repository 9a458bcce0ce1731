"""/v1/encode under load: beside LitServe, and beside a round."""

import asyncio
import json
import sys
import time
from pathlib import Path

import numpy as np

from common import listening, serving
from hpq_edge import Encoder
from speed.bench import median_ms, row

SECONDS = 3


def load(port, files, clients, seconds=SECONDS, pause=0.0, as_form=False):
    """Requests a second, and the 99th percentile in ms. Bare sockets leave the cores to the server."""
    head, part = b"POST /v1/encode HTTP/1.1\r\nHost: localhost\r\n", b"%s"
    if as_form:  # the way in which LitServe takes a file
        head += b"Content-Type: multipart/form-data; boundary=cut0\r\n"
        part = b'--cut0\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n%s\r\n--cut0--\r\n'
    requests = [head + b"Content-Length: %d\r\n\r\n%s" % (len(body := part % file), body) for file in files]
    times = []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < end:
            writer.write(requests[len(times) % len(requests)])
            reply = await reader.readuntil(b"]}")
            assert b" 200 OK" in reply, reply
            times.append(time.perf_counter() - started)
            await asyncio.sleep(pause)
        writer.close()

    async def everyone():
        await asyncio.wait_for(asyncio.gather(*(client() for _ in range(clients))), seconds + 20)

    end = time.perf_counter() + seconds
    asyncio.run(everyone())
    return len(times) / seconds, 1000 * np.quantile(times, 0.99)


def files_of(bench, size):
    return [path.read_bytes() for path in bench.photos(100, size).iterdir()]


def against_litserve(bench):
    cases = [
        (name, files_of(bench, size), clients)
        for name, size in (("240p", (320, 240)), ("1080p", (1920, 1080)))
        for clients in (1, 32)
    ]

    def measured(server, as_form):
        while server.connect()("/healthz")[0] != 200:
            time.sleep(0.1)
        load(server.port, cases[0][1], 4, 0.5, as_form=as_form)
        return [load(server.port, files, clients, as_form=as_form) for _, files, clients in cases]

    with serving(bench.state(), "--stream", bench.nothing) as server:
        ours = measured(server, False)
    script, peers = [sys.executable, Path(__file__).with_name("litserve_peer.py"), bench.work / "live/encoder.onnx"], []
    for workers in (1, 2):
        with listening(lambda port, workers=workers: [*script, port, workers]) as server:
            peers.append(measured(server, True))
    encoder = Encoder(bench.work / "live")
    for (name, files, clients), own, *others in zip(cases, ours, *peers, strict=True):
        rate, slow = max(others)
        work = f"/v1/encode against LitServe, {name} JPEGs, {clients} at a time (p99: {own[1]:.1f} and {slow:.1f} ms"
        work += f"; with no HTTP: {1000 / median_ms(encoder.encode, files * 3):,.0f} a second)" if clients == 1 else ")"
        yield row(work, own[0], rate, "a second", lower_is_better=False)


def beside_a_round(bench):
    files = files_of(bench, (640, 480))
    with serving(bench.state(), "--stream", "demo", "--no-train", "--scope", "backbone", "--teacher", "none") as server:

        def status():
            return json.loads(server.connect()("/v1/status")[1])

        calm = load(server.port, files, 1, 6, pause=0.01)[1]
        assert server.connect()("/v1/rounds", b" ")[0] == 202
        while (status()["training"] or {}).get("stage") != "training the backbone":
            time.sleep(0.2)
        busy = load(server.port, files, 1, 6, pause=0.01)[1]
        assert status()["training"]
        yield row(
            f"p99 while a round trains, against none ({status()['dropped']} frames dropped at 30 a second)",
            busy,
            calm,
            "ms",
        )
