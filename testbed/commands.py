"""The command as users run it, a running daemon, and other programs' processes."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import httpx
import psutil

COMMAND = [sys.executable, "-m", "hpq_edge"]


def attempt(*arguments, **options):
    """Runs the command, with no terminal unless `stdin` is one, and returns the finished process."""
    options = {"stdin": subprocess.DEVNULL, **options}
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def cli(*arguments):
    """The records that a successful command prints."""
    done = attempt(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(*arguments, **options):
    """The one sentence with which a command fails."""
    done = attempt(*arguments, **options)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr.strip().splitlines()[-1]


def ingest(state, source, *options):
    """Stores a finite stream with no training, and returns the status."""
    return cli("daemon", "--once", "--no-train", "--stream", source, "--state", state, "--port", 0, *options)[0]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class RunningDaemon(httpx.Client):
    """An HTTP client of a daemon. `process` is that daemon, and `log` the file with its output."""

    def __init__(self, process, port, log):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.process = process
        self.log = log

    def status(self):
        return self.get("/v1/status").json()

    def stream_status(self, name):
        return next(stream for stream in self.status()["streams"] if stream["name"] == name)

    def frames(self, stream=None):
        """How many it has ever stored, of that stream or of all."""
        return (self.stream_status(stream) if stream else self.status())["frames"]

    def runs(self):
        return self.get("/v1/codes?limit=100000").json()["codes"]

    def child(self, module):
        """Its child process that runs that module, or None."""
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if module in child.cmdline():
                    return child
        return None


@contextlib.contextmanager
def running_daemon(state, *arguments, log_folder=None, **options):
    port = free_port()
    log = (log_folder or state.parent) / f"daemon-{time.monotonic_ns()}.log"
    command = [*COMMAND, "daemon", "--state", state, "--port", port, *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        wait_for(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        with RunningDaemon(process, port, log) as daemon:
            yield daemon
    finally:
        process.terminate()
        process.wait(30)
    assert "Traceback" not in log.read_text()


@contextlib.contextmanager
def process_family(command, **options):
    """Runs another project's server; kills it and all that it started."""
    with psutil.Popen(command, stdout=subprocess.DEVNULL, **options) as parent:
        try:
            yield parent
        finally:
            for process in (*parent.children(recursive=True), parent):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
