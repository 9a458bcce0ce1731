"""What the benchmarks share."""

import json
import subprocess
import sys

import av

COMMAND = [sys.executable, "-m", "hpq_edge"]


def hpq_edge(*arguments):
    """Runs the command as a user would, and returns the records that it prints."""
    done = subprocess.run([*COMMAND, *map(str, arguments), "--json"], stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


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


def print_table(header, rows):
    """In Markdown, a row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print(
            "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
