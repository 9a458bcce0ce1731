"""What other threads, such as the server's, may know of a running daemon and ask of it."""

from typing import Protocol

from hpq_device.models.cache import Models
from hpq_device.records import Activity, Frame
from hpq_device.store.facts import Fact
from hpq_edge.bundle import Manifest


class DaemonView(Protocol):
    """Any thread may use all of this. To write anything else, submit a change to the inbox."""

    @property
    def models(self) -> Models: ...

    @property
    def live_manifest(self) -> Manifest:
        """Of the generation that the streams use."""

    def activity(self) -> Activity: ...

    def newest_frame(self, stream: str) -> Frame | None: ...

    def request_round(self) -> None:
        """Raises a `BusyError` if a round runs, or too little waits."""

    def note(self, fact: Fact, value: int | str) -> None:
        """Has a fact stored at the next commit, without waiting for it."""
