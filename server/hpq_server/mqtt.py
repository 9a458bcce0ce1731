"""Publishes the event log to an MQTT broker: in order, at least once, and from where it left off."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from hpq_device.capture.sources import URL
from hpq_device.daemon.loop import Daemon
from hpq_device.store import events, watches
from hpq_device.store.database import fact
from hpq_edge.errors import UserError

POLL_SECONDS = 0.25
log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, address: str) -> None:
        """Checks the address, and connects to nothing yet."""
        try:
            from paho.mqtt.client import Client
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError as error:
            raise UserError("MQTT needs paho-mqtt; install hpq-edge with the extra [mqtt].") from error
        url = URL.fullmatch(address)
        place = url and re.fullmatch(r"\[?([^\[\]/]+?)\]?(?::(\d{1,5}))?(?:/([^+#]*))?", url["rest"])
        if not (url and place and url["scheme"].lower() in ("mqtt", "mqtts") and 0 < int(place[2] or 1) < 2**16):
            raise UserError(
                "The setting mqtt is no broker's address; write it as mqtt://USER:PASSWORD@HOST:PORT/PREFIX."
            )
        secure = url["scheme"].lower() == "mqtts"
        self.host, self.port = place[1], int(place[2] or (8883 if secure else 1883))
        self.prefix = (place[3] or "").strip("/") or "hpq-edge"
        self.client = Client(CallbackAPIVersion.VERSION2)
        if url["user"]:
            self.client.username_pw_set(unquote(url["user"]), url["password"] and unquote(url["password"]))
        if secure:
            self.client.tls_set()
        self.client.will_set(f"{self.prefix}/status", "offline", 1, retain=True)
        self.client.reconnect_delay_set(1, 10)
        self.client.on_connect = self._connected
        self.client.on_connect_fail = lambda *_: self._complain("it does not answer")
        self._stop, self._complained = threading.Event(), False

    @contextlib.contextmanager
    def publishing(self, daemon: Daemon) -> Iterator[None]:
        db = daemon.state.db
        daemon.notes["published_through"] = fact(db, "published_through", events.last_event_id(db))
        self.client.connect_async(self.host, self.port)
        self.client.loop_start()
        thread = threading.Thread(target=self._run, args=(daemon,), name="mqtt", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join(1)

    def _run(self, daemon: Daemon) -> None:
        last_turn = False
        while not last_turn:
            last_turn = self._stop.wait(POLL_SECONDS)
            for event in events.events_after(daemon.state.db, daemon.notes["published_through"], 1000):
                if not self._publish(event):
                    break
                daemon.notes["published_through"] = event["id"]

    def _publish(self, event: dict[str, Any]) -> bool:
        if not self.client.is_connected():
            return False
        if event["watch"]:
            levels = "/".join(re.sub(r"[+#/]", "_", event[key]) for key in ("stream", "watch"))
            self.client.publish(
                f"{self.prefix}/watches/{levels}", "ON" if event["type"] == watches.STARTED else "OFF", 1, True
            )
        message = self.client.publish(f"{self.prefix}/events/{event['type']}", msgspec.json.encode(event), 1)
        with contextlib.suppress(RuntimeError, ValueError):  # the connection has just gone
            message.wait_for_publish(5)
            return message.is_published()
        return False

    def _connected(self, client: Any, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._complain(str(reason).lower())
        else:
            self._complained = False
            client.publish(f"{self.prefix}/status", "online", 1, retain=True)

    def _complain(self, cause: str) -> None:
        if not self._complained:
            log.warning("The broker %s:%d takes no events (%s); they wait until it does.", self.host, self.port, cause)
        self._complained = True
