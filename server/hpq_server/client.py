"""A typed client for the server. It needs neither torch nor ONNX Runtime."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote

import httpx
import msgspec
import numpy as np

from hpq_edge.bundle import Manifest
from hpq_edge.errors import UserError
from hpq_edge.images import Picturelike, each_of, upright_rgb
from hpq_server import shapes

Shape = TypeVar("Shape")
TIMEOUT_SECONDS = 130  # the server itself gives up on a stuck daemon after 120


class ServerError(UserError):
    """The server's own sentence, with its `status`; 0 if it could not be reached."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """A connection to a daemon, with a method for each route under /v1.

    An image is a path, a file's bytes, a Pillow image or a uint8 RGB array.
    """

    def __init__(self, url: str = "http://127.0.0.1:8470", token: str = "", timeout: float = TIMEOUT_SECONDS) -> None:
        headers = {"Accept": "application/msgpack"} | ({"Authorization": f"Bearer {token}"} if token else {})
        url = url if "://" in url else f"http://{url}"
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self._http.close()

    def encode(
        self, images: Picturelike | Iterable[Picturelike], generation: int | None = None, region: str | None = None
    ) -> shapes.Encoded:
        """Its `code` is one image's, or a list of them for several."""
        return self._ask(shapes.Encoded, "POST", "/v1/encode", images, generation=generation, region=region)

    def search(
        self,
        query: Picturelike | int,
        k: int = 10,
        *,
        stream: str | None = None,
        scene: int | None = None,
        since: float | None = None,
        until: float | None = None,
        region: str | None = None,
    ) -> list[shapes.Hit]:
        """The query is an image, or a stored moment's id."""
        filters = {"k": k, "stream": stream, "scene": scene, "since": since, "until": until}
        if isinstance(query, int | np.integer):
            found = self._ask(shapes.Hits, "GET", "/v1/search", None, id=query, **filters)
        else:
            found = self._ask(shapes.Hits, "POST", "/v1/search", query, region=region, **filters)
        return cast(list[shapes.Hit], found.hits)

    def codes(self, after: int = 0, page: int = 10_000) -> Iterator[shapes.Run]:
        """Every stored run after that id."""
        while (some := self._ask(shapes.CodePage, "GET", "/v1/codes", after=after, limit=page)).codes:
            yield from some.codes
            after = some.next

    def latest_codes(self) -> list[shapes.Run]:
        return self._ask(shapes.Codes, "GET", "/v1/codes/latest").codes

    def moments(self, limit: int = 24) -> list[shapes.Item]:
        return self._ask(shapes.Moments, "GET", "/v1/moments", limit=limit).moments

    def thumbnail(self, id: int) -> bytes:
        return self._send("GET", f"/v1/thumbnails/{id}").content

    def picture(self, stream: str) -> bytes:
        return self._send("GET", "/v1/picture", stream=stream).content

    def status(self) -> shapes.Status:
        return self._ask(shapes.Status, "GET", "/v1/status")

    def timelines(self) -> list[shapes.Timeline]:
        return self._ask(shapes.Timelines, "GET", "/v1/timelines").timelines

    def events(self, after: int = 0, follow: bool = False) -> Iterator[shapes.Event]:
        """With `follow` it waits for more, for ever, and goes on from its last id when the daemon comes back."""
        while True:
            try:
                some = self._ask(shapes.Events, "GET", "/v1/events", after=after).events
            except ServerError as error:
                if error.status or not follow:
                    raise
                some = []
            yield from some
            if some:
                after = some[-1].id
            elif follow:
                time.sleep(0.25)
            else:
                return

    def generations(self) -> list[shapes.Generation]:
        return self._ask(shapes.Generations, "GET", "/v1/generations").generations

    def manifest(self, generation: int) -> Manifest:
        return self._ask(Manifest, "GET", f"/v1/generations/{generation}")

    def codebooks(self, generation: int) -> shapes.Codebooks:
        return self._ask(shapes.Codebooks, "GET", f"/v1/generations/{generation}/codebooks")

    def exemplars(self, generation: int) -> list[list[shapes.Exemplar]]:
        return self._ask(shapes.Exemplars, "GET", f"/v1/generations/{generation}/exemplars").exemplars

    def use(self, generation: int | None) -> shapes.Live:
        """Pins a generation. None lifts the pin."""
        method, path = ("DELETE", "/v1/pin") if generation is None else ("PUT", f"/v1/pin/{generation}")
        return self._ask(shapes.Live, method, path)

    def train_now(self) -> None:
        self._send("POST", "/v1/rounds")

    def replay(self, limit: int = 24) -> shapes.Replay:
        return self._ask(shapes.Replay, "GET", "/v1/replay", limit=limit)

    def sample(self, id: int) -> bytes:
        return self._send("GET", f"/v1/samples/{id}").content

    def watches(self) -> list[shapes.Watch]:
        return self._ask(shapes.Watches, "GET", "/v1/watches").watches

    def watch(self, name: str, examples: Picturelike | Iterable[Picturelike], region: str | None = None) -> None:
        self._send("PUT", f"/v1/watches/{quote(name, safe='')}", examples, region=region)

    def unwatch(self, name: str) -> None:
        self._send("DELETE", f"/v1/watches/{quote(name, safe='')}")

    def backup(self, tar_file: str | PathLike[str]) -> None:
        """Saves a copy of the state folder as a tar file, which unpacks to a folder that `--state` opens."""
        reply = self._send("GET", "/v1/backup", streamed=True)
        # An earlier backup of that name is replaced only by a whole one.
        with contextlib.closing(reply), tempfile.TemporaryDirectory(dir=Path(tar_file).parent) as folder:
            part = Path(folder, "backup.tar")
            part.touch(0o600)
            try:
                with part.open("wb") as file:
                    file.writelines(reply.iter_bytes())
            except httpx.TransportError as error:
                raise ServerError(f"The backup broke off ({error}); try again.", 0) from error
            part.replace(tar_file)

    def _ask(self, shape: type[Shape], method: str, path: str, images: Any = None, **parameters: Any) -> Shape:
        return msgspec.msgpack.decode(self._send(method, path, images, **parameters).content, type=shape)

    def _send(
        self, method: str, path: str, images: Any = None, streamed: bool = False, **parameters: Any
    ) -> httpx.Response:
        files = [] if images is None else list(map(_as_file, each_of(images)))
        body: dict[str, Any] = (
            {"content": files[0]} if len(files) == 1 else {"files": [("image", file) for file in files]}
        )
        given = {name: value for name, value in parameters.items() if value is not None}
        try:
            reply = self._http.send(self._http.build_request(method, path, params=given, **body), stream=streamed)
        except httpx.TransportError as error:
            raise ServerError(
                f"{self._http.base_url} does not answer ({error}); start `hpq-edge daemon`.", 0
            ) from error
        if reply.is_error:
            reply.read()
            ours = "msgpack" in reply.headers.get("content-type", "")
            raise ServerError(msgspec.msgpack.decode(reply.content)["error"] if ours else reply.text, reply.status_code)
        return reply


def _as_file(image: Picturelike) -> bytes:
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | PathLike):
        return Path(image).read_bytes()
    file = io.BytesIO()
    upright_rgb(image).save(file, "PNG", compress_level=1)
    return file.getvalue()
