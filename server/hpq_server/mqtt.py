"""Publishes the event log to an MQTT broker: in order, at least once, and from where it left off."""

import contextlib
import logging
import re
import ssl
import sys
import threading
from collections.abc import Iterator
from typing import Any

import msgspec

from hpq_device.daemon.view import DaemonView
from hpq_device.records import Event
from hpq_device.store import events, facts
from hpq_device.store.facts import Fact
from hpq_edge import tls
from hpq_edge.errors import UserError
from hpq_edge.urls import SCHEME, parse_url

POLL_SECONDS = 0.25
ACKNOWLEDGEMENT_SECONDS = 5
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
AT_LEAST_ONCE = 1  # MQTT's quality of service
log = logging.getLogger(__name__)


class Publisher:
    """A client of one broker. Making it only checks the address; `publishing` connects."""

    def __init__(self, address: str, trust: tls.Trust) -> None:
        try:
            from paho.mqtt.client import Client
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError as error:
            raise UserError("MQTT needs paho-mqtt; install hpq-edge with the extra [mqtt].") from error
        url = parse_url(address) if SCHEME.match(address) else None
        if url is None or url.scheme not in DEFAULT_PORTS or re.search(r"[+#]", url.path):
            raise UserError(
                "The setting mqtt is no broker's address; write it as mqtt://USER:PASSWORD@HOST:PORT/PREFIX."
            )
        self._host = url.host
        self._port = url.port or DEFAULT_PORTS[url.scheme]
        self._prefix = url.path.strip("/") or "hpq-edge"
        self._client = Client(CallbackAPIVersion.VERSION2)
        if url.user:
            self._client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            self._client.tls_set_context(trust.context(url.host))
        self._client.will_set(f"{self._prefix}/status", "offline", AT_LEAST_ONCE, retain=True)
        self._client.reconnect_delay_set(1, 10)
        self._client.on_connect = self._connected
        self._client.on_connect_fail = self._failed
        self._stop = threading.Event()
        self._complaint: str | None = None

    @contextlib.contextmanager
    def publishing(self, daemon: DaemonView) -> Iterator[None]:
        db = daemon.models.state.db
        published, broker = facts.get(db, Fact.PUBLISHED_THROUGH), f"{self._host}:{self._port}"
        if published is None or facts.get(db, Fact.BROKER) not in (None, broker):  # a new broker gets no history
            published = events.last_id(db)
        daemon.note(Fact.PUBLISHED_THROUGH, published)
        daemon.note(Fact.BROKER, broker)
        self._client.connect_async(self._host, self._port)
        self._client.loop_start()
        thread = threading.Thread(target=self._run, args=(daemon, published), name="mqtt", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join(1)

    def _run(self, daemon: DaemonView, published: int) -> None:
        is_last_turn = False
        while not is_last_turn:
            is_last_turn = self._stop.wait(POLL_SECONDS)
            for event in events.after(daemon.models.state.db, published, 1000):
                if not self._publish(event):
                    break
                published = event.id
                daemon.note(Fact.PUBLISHED_THROUGH, published)

    def _publish(self, event: Event) -> bool:
        """Whether the broker has taken it."""
        if not self._client.is_connected():
            return False
        if event.watch and event.stream:
            levels = "/".join(re.sub(r"[+#/]", "_", name) for name in (event.stream, event.watch))
            state = "ON" if event.type == events.WATCH_STARTED else "OFF"
            self._client.publish(f"{self._prefix}/watches/{levels}", state, AT_LEAST_ONCE, retain=True)
        message = self._client.publish(f"{self._prefix}/events/{event.type}", msgspec.json.encode(event), AT_LEAST_ONCE)
        with contextlib.suppress(RuntimeError, ValueError):  # the connection has just gone
            message.wait_for_publish(ACKNOWLEDGEMENT_SECONDS)
            return message.is_published()
        return False

    def _connected(self, client: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._complain(f"It answers: {str(reason).lower()}.")
        else:
            self._complaint = None
            client.publish(f"{self._prefix}/status", "online", AT_LEAST_ONCE, retain=True)

    def _failed(self, client: Any, userdata: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this while it handles the error, and does not pass it on
        if isinstance(error, ssl.SSLCertVerificationError):
            self._complain(tls.distrust(self._host, self._port, error))
        else:
            self._complain("It does not answer.")

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            log.warning("The broker %s:%d takes no events, so they wait. %s", self._host, self._port, complaint)
        self._complaint = complaint
