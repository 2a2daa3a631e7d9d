"""ROS 2 topics of any type across a link, as its messages. A topic crosses only if both ends list it."""

import logging
import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...common.errors import SemlinkError
from ..steering.remote import Messaging
from ..support.ros_node import Node, message_class, topic_name
from ..support.threads import started
from ..wire.messages import MAX_NAME_BYTES, Message

_ROLE = "topics"
_POLL_S, _STALE_S, _LATCHED_S = 0.01, 0.5, 5.0
_MOST_BYTES, _MOST_LATCHED, _MOST_SAID, _DEPTH = 2**20, 8, 100, 50
_NEWEST, _RELIABLE, _LATCHED = b"N", b"R", b"L"
"""A message is one of these, its type's name, a zero and its CDR, all deflated."""
_log = logging.getLogger(__name__)


@contextmanager
def ros_topics(end: Messaging, *, send: Sequence[str] = (), receive: Sequence[str] = ()) -> Iterator[None]:
    """Carry topics while this is open. It takes all of the messages that come to `end`.

    Each of `send` is `/TOPIC`, of which only the newest crosses, or `/TOPIC?reliable`.
    Each of `receive` is `/TOPIC`, or `/TOPIC:=/NAME` to publish it under another name.
    """
    if not (send or receive):
        yield
        return
    sent, received = list(map(_sent_topic, send)), dict(map(_received_topic, receive))
    if both := {each.name for each in sent} & set(received.values()):
        raise SemlinkError(f"{min(both)} is both sent and received, and would go round for ever. Give it one way.")
    closed = threading.Event()
    with Node(_ROLE, _DEPTH) as node:
        thread = started(_Bridge(node, end, sent, received).run, closed)
        try:
            yield
        finally:
            closed.set()
            thread.join()


@dataclass
class _Sent:
    name: str
    mode: bytes
    type_name: str = ""
    is_echo: bool = False
    latched: deque[bytes] = field(default_factory=partial(deque, maxlen=_MOST_LATCHED))


def _sent_topic(given: str) -> _Sent:
    name, _, setting = given.partition("?")
    if setting not in ("", "reliable"):
        raise SemlinkError(f"A topic to send is /TOPIC or /TOPIC?reliable; got {given!r}.")
    return _Sent(_link_name(name), _RELIABLE if setting else _NEWEST)


def _received_topic(given: str) -> tuple[str, str]:
    name, _, local = given.partition(":=")
    return _link_name(name), topic_name(local or name)


def _link_name(name: str) -> str:
    if len(topic := topic_name(name)) > MAX_NAME_BYTES:
        raise SemlinkError(f"A topic that crosses a link has at most {MAX_NAME_BYTES} letters; got {topic}.")
    return topic


class _Bridge:
    def __init__(self, node: Node, end: Messaging, sent: Sequence[_Sent], received: dict[str, str]) -> None:
        self._node, self._end, self._sent, self._received = node, end, sent, received
        self._published: dict[str, deque[bytes]] = {name: deque(maxlen=_MOST_LATCHED) for name in received}
        self._types: dict[str, bytes] = {}
        self._said: set[tuple[str, str]] = set()

    def run(self, closed: threading.Event) -> None:
        repeated_s = -math.inf
        while not closed.is_set():
            if self._node.is_time_to_match():
                for topic in self._sent:
                    with self._warned("match", topic.name):
                        self._subscribe(topic)
            # The other end may have started since a latched topic was published.
            if time.monotonic() - repeated_s > _LATCHED_S:
                repeated_s = time.monotonic()
                for topic in self._sent:
                    for data in topic.latched:
                        with self._warned("send", topic.name):
                            self._end.send(topic.name, data)
            self._node.spin(_POLL_S)
            for message in self._end.take():
                with self._warned("publish", message.name):
                    self._publish(message)

    def _subscribe(self, topic: _Sent) -> None:
        publishers = self._node.publishers(topic.name)
        topic.is_echo = any(each.node_name.startswith(f"semlink_{_ROLE}") for each in publishers)
        if topic.is_echo:
            raise SemlinkError("both ends share a ROS domain, so it would go round. Receive it as /TOPIC:=/NAME.")
        if publishers:
            topic.type_name = publishers[0].topic_type
            topic.mode = _LATCHED if self._node.is_latched(topic.name) else topic.mode
            self._node.subscribe(topic.name, partial(self._send, topic))

    def _send(self, topic: _Sent, message: Any) -> None:
        if topic.is_echo:
            return
        cdr = self._node.ros.serialization.serialize_message(message)
        data = zlib.compress(topic.mode + topic.type_name.encode() + b"\0" + cdr, 1)
        with self._warned("send", topic.name, " A larger one needs ?reliable." * (topic.mode == _NEWEST)):
            self._end.send(topic.name, data, reliable=topic.mode != _NEWEST)
            topic.latched.extend([data] * (topic.mode == _LATCHED))

    def _publish(self, message: Message) -> None:
        if message.name not in self._received:
            raise SemlinkError("the other end sends it, and it is not listed here. Add it with --ros-receive.")
        head, _, cdr = zlib.decompressobj().decompress(message.data, _MOST_BYTES).partition(b"\0")
        mode, type_name = head[:1], head[1:]
        # A command that was held up on its way must not move a robot now.
        if (mode == _NEWEST and message.age_s > _STALE_S) or message.data in self._published[message.name]:
            return
        value = self._node.ros.serialization.deserialize_message(cdr, message_class(type_name.decode()))
        if self._types.setdefault(message.name, type_name) != type_name:
            raise SemlinkError("its type has changed. Start this end again.")
        self._node.publish(self._received[message.name], value, latched=mode == _LATCHED)
        self._published[message.name].extend([message.data] * (mode == _LATCHED))

    @contextmanager
    def _warned(self, step: str, name: str, advice: str = "") -> Iterator[None]:
        """One message's fault ends neither the other topics nor the video."""
        try:
            yield
        except Exception as error:  # rclpy's errors share no narrower base.
            if (step, name) not in self._said and len(self._said) < _MOST_SAID:
                self._said.add((step, name))
                _log.warning("The topic %r does not cross: %s%s", name, error, advice)
