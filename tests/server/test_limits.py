import contextlib
import io
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from PIL import Image

from hpq_server.http.connections import MAX_CONNECTIONS
from hpq_server.http.wire import MAX_BODY_BYTES, MAX_FILES
from testbed.commands import running_daemon, wait_for
from tests.server.conftest import FILES


def test_each_limit_refuses_under_a_memory_cap_and_the_daemon_goes_on(server):
    daemon = psutil.Process(server.process.pid)
    daemon.rlimit(psutil.RLIMIT_DATA, (daemon.memory_info().data + 900 * 10**6,) * 2)
    Image.new("1", (9000, 9000)).save(large := io.BytesIO(), "PNG")
    Image.new("1", (12_000, 12_000)).save(too_large := io.BytesIO(), "PNG")
    with ThreadPoolExecutor(4) as threads:
        assert {
            reply.status_code
            for reply in threads.map(lambda _: server.post("/v1/encode", content=large.getvalue()), range(4))
        } == {200}
    assert server.post("/v1/encode", content=too_large.getvalue()).status_code == 413
    assert server.post("/v1/encode", files=[("image", FILES[0])] * (MAX_FILES + 1)).status_code == 400
    assert server.post("/v1/search?k=10000", files=[("image", FILES[0])] * 11).status_code == 400
    batch = {"inputs": [{"name": "image", "datatype": "UINT8", "shape": [10**9, 128, 128, 3]}]}
    assert server.post("/v2/models/hpq/infer", json=batch).status_code == 413

    def status_of(*request, **options):
        with contextlib.suppress(httpx.TransportError):  # a refusal also closes the connection
            return server.request(*request, **options).status_code

    head = b"POST /v1/encode HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % MAX_BODY_BYTES
    with contextlib.ExitStack() as stack:

        def connect():
            return stack.enter_context(socket.create_connection(("127.0.0.1", server.base_url.port), 30))

        def one_more_is_refused():
            with contextlib.closing(connect()) as probe:
                probe.sendall(head)
                return select.select([probe], [], [], 0.5)[0] and b" 503 " in probe.recv(99)

        for _ in range(3):
            connect().sendall(head + bytes(MAX_BODY_BYTES - 10**6))
        wait_for(one_more_is_refused)
        assert server.get("/healthz").status_code == 200
        follow_events = b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n"
        statuses = []
        for _ in range(MAX_CONNECTIONS):
            (connection := connect()).sendall(follow_events)
            statuses.append(connection.recv(12)[-3:])
        assert (statuses[0], statuses[-1]) == (b"200", b"503")
    wait_for(lambda: status_of("POST", "/v1/encode", content=FILES[0]) == 200)


def test_connections_that_send_nothing_or_next_to_nothing_are_closed_and_lock_nobody_out(server):
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", server.base_url.port)
        silent = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(MAX_CONNECTIONS + 4)]
        silent[-1].sendall(b"GET / HT")
        wait_for(lambda: httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 200, 30)
        assert {connection.recv(1) for connection in silent} == {b""}


def test_a_lack_of_file_handles_is_named_as_such(state):
    with running_daemon(state, "--stream", "demo", "--no-train") as server:
        wait_for(server.frames)
        daemon = psutil.Process(server.process.pid)
        _, most = daemon.rlimit(resource.RLIMIT_NOFILE)
        daemon.rlimit(resource.RLIMIT_NOFILE, (3, most))
        assert "too many files are open" in wait_for(lambda: server.get("/healthz").json().get("error"), 30)
        daemon.rlimit(resource.RLIMIT_NOFILE, (most, most))
        wait_for(lambda: server.get("/healthz").status_code == 200)
