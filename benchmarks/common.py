"""What the benchmarks share."""

import contextlib
import http.client
import itertools
import json
import subprocess
import time
from types import SimpleNamespace

import av
import numpy as np
import psutil

from hpq_device.store import facts, streams
from hpq_device.store.blocks import MAX_RUNS, OpenBlock
from hpq_device.store.entries import Entry
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State
from hpq_edge.codes import pack
from hpq_edge.descriptors import DESCRIPTOR_BYTES
from testbed.commands import COMMAND, free_port


def hpq_edge(*arguments):
    """Runs the command as a user would, with its progress shown, and returns the records that it prints."""
    command = [*COMMAND, *map(str, arguments), "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


@contextlib.contextmanager
def listening(command):
    """Runs `command(port)`. Yields its `process`, and `connect`, which gives a function that asks it."""
    port = free_port()

    def connect():
        connection = http.client.HTTPConnection("127.0.0.1", port)

        def ask(path, body=None):
            connection.request("POST" if body else "GET", path, body)
            return (reply := connection.getresponse()).status, reply.read()

        return ask

    process = psutil.Popen(list(map(str, command(port))), stdout=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            with contextlib.suppress(ConnectionError):
                connect()("/healthz")
                break
            time.sleep(0.02)
        yield SimpleNamespace(process=process, connect=connect, port=port)
    finally:
        family = process.children(recursive=True)
        process.terminate()
        for straggler in psutil.wait_procs([process, *family], 3)[1]:
            straggler.kill()


def serving(state, *options):
    return listening(lambda port: [*COMMAND, "daemon", "--state", state, "--port", port, *options])


def linked(folder, paths):
    """Makes a folder of links to the files, named by number so that they tell no label."""
    folder.mkdir(parents=True)
    for number, path in enumerate(paths):
        (folder / f"{number}{path.suffix}").symlink_to(path.absolute())
    return folder


def write_video(target, images, size, rate=15, **options):
    with av.open(str(target), "w") as output:
        stream = output.add_stream("libx264", rate=rate, options={"preset": "veryfast", "crf": "20", **options})
        stream.width, stream.height = size
        for pixels in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())


def join_videos(paths, target, size=(640, 360)):
    """Encodes the clips one after another, and returns the frame at which each ends."""
    ends = []

    def images():
        for path in paths:
            ends.append(ends[-1] if ends else 0)
            with av.open(str(path)) as clip:
                for frame in clip.decode(video=0):
                    yield frame.to_ndarray(width=size[0], height=size[1], format="rgb24")
                    ends[-1] += 1

    write_video(target, images(), size)
    return ends


def repeated(video, target, frames):
    """Copies the packets over and over, with no new encoding. Returns the number of frames."""
    count = 0
    with av.open(str(video)) as clip, av.open(str(target), "w") as output:
        stream, offset = output.add_stream_from_template(clip.streams.video[0]), 0
        while count < frames:
            clip.seek(0)
            for packet in clip.demux(video=0):
                if packet.dts is not None:
                    packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                    output.mux(packet)
                    count += 1
            offset += 2 * clip.streams.video[0].duration
    return count


def store_codes(state, generations, count, codes=None, frames_a_moment=1, runs_a_moment=1):
    """Writes `count` runs for each generation straight into the archive: random codes, unless they are given.

    A run's time in milliseconds is its id.
    """
    rng = np.random.default_rng(count)
    length = frames_a_moment // runs_a_moment
    with State(state).writing(0) as db, db:
        streams.register(db, "filled", "", None)
        for generation, start in itertools.product(generations, range(0, count, MAX_RUNS)):
            runs, last = min(MAX_RUNS, count - start), facts.count(db, Fact.LAST_ID)
            chosen = rng.integers(8, size=(runs, 8), dtype=np.uint8) if codes is None else codes[start : start + runs]
            block = OpenBlock("filled", generation, last * length)
            block.ids = block.milliseconds = list(range(last + 1, last + runs + 1))
            block.lengths = [length] * runs
            block.durations = [0] * runs
            block.packed_codes = [pack(chosen, 8).tobytes()]
            block.starts = list(range(0, runs, runs_a_moment))
            descriptors = rng.integers(256, size=(len(block.starts), DESCRIPTOR_BYTES), dtype=np.uint8)
            first_codes = pack(chosen[block.starts], 8)
            block.entries = [
                Entry(generation, *map(bytes, each)) for each in zip(first_codes, descriptors, strict=True)
            ]
            block.sources = ["filled"] * len(block.starts)
            block.save(db)
            facts.put(db, Fact.LAST_ID, last + runs)
            facts.add(db, Fact.FRAMES, runs * length)
        db.execute("UPDATE streams SET frames = ? WHERE name = 'filled'", (facts.count(db, Fact.FRAMES),))


def print_table(header, rows):
    """In Markdown, a row as soon as it is measured. Returns the whole text."""
    text = ""
    for number, row in enumerate(itertools.chain([header], rows)):
        line = "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row) + " |\n"
        if number == 0:
            line += "|---" * len(header) + "|\n"
        print(line, end="", flush=True)
        text += line
    return text
