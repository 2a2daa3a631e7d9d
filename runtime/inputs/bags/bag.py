"""The topics and messages of a ROS 1 bag, a ROS 2 bag or an MCAP file."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from ....common.errors import SemlinkError, needs_extra

_SUFFIXES = (".bag", ".db3", ".mcap")
_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover"}


@dataclass(frozen=True)
class Topic:
    kind: str
    """Its type without the package, such as CompressedImage."""
    messages: int | None


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any([*path.glob("*.db3*"), *path.glob("*.mcap*")])
    return path.suffix.lower() in _SUFFIXES


class Bag:
    """Each reading opens the file for itself, so that no topic's messages pile up while another's are awaited."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_mcap = path.suffix.lower() == ".mcap" and not path.is_dir()
        with self._opened() as reader:
            self.topics = _mcap_topics(reader) if self._is_mcap else _ros_topics(reader)

    def messages(self, topic: str) -> Iterator[tuple[Any, int]]:
        """Yield each message with the time at which it was recorded, in nanoseconds."""
        with self._opened() as reader:
            if self._is_mcap:
                decoders = {}
                for schema, channel, message in reader.iter_messages([topic]):
                    if channel.id not in decoders:
                        decoders[channel.id] = _mcap_decoder(channel.message_encoding, schema)
                    yield decoders[channel.id](message.data), message.log_time
            else:
                encoding = "ros1" if self.path.suffix.lower() == ".bag" else "cdr"
                for connection, time_ns, data in reader.messages(reader.topics[topic].connections):
                    yield _ros_decoder(encoding, connection.msgtype)(data), time_ns

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with needs_extra("ros", "Reading a bag or an MCAP file"):
            import mcap.reader
            import rosbags.rosbag1
            import rosbags.rosbag2
        try:
            if self._is_mcap:
                with self.path.open("rb") as file:
                    yield mcap.reader.make_reader(file, validate_crcs=True)
            else:
                version = rosbags.rosbag1 if self.path.suffix.lower() == ".bag" else rosbags.rosbag2
                with version.Reader(self.path) as reader:
                    yield reader
        except (SemlinkError, PermissionError):
            raise
        except Exception as error:  # Of damage, the readers pass on whatever their parsers and decompressors raise.
            repair = _REPAIRS.get(self.path.suffix.lower(), "ros2 bag reindex")
            raise SemlinkError(
                f"{self.path} is not a readable bag ({str(error).rstrip('.')[:200] or type(error).__name__}). "
                f"If its recording was cut off, mend it with: {repair}"
            ) from error


def _ros_topics(reader: Any) -> dict[str, Topic]:
    return {name: Topic(_kind(each.msgtype or ""), each.msgcount) for name, each in reader.topics.items()}


def _mcap_topics(reader: Any) -> dict[str, Topic]:
    if (summary := reader.get_summary()) is None:
        raise ValueError("it has no index")
    topics: dict[str, Topic] = {}
    for channel in summary.channels.values():
        count = summary.statistics and summary.statistics.channel_message_counts.get(channel.id, 0)
        if count and channel.topic in topics:
            count += topics[channel.topic].messages
        if channel.schema_id and (count or channel.topic not in topics):
            topics[channel.topic] = Topic(_kind(summary.schemas[channel.schema_id].name), count)
    return topics


def _kind(type_name: str) -> str:
    return re.sub(r"^(sensor_msgs/(msg/)?|foxglove\.)", "", type_name)


def _mcap_decoder(encoding: str, schema: Any) -> Callable[[bytes], Any]:
    if encoding in ("ros1", "cdr"):
        return _ros_decoder(encoding, f"sensor_msgs/msg/{_kind(schema.name)}")
    with needs_extra("ros", "Reading an MCAP file"):
        from mcap_protobuf.decoder import DecoderFactory
    if (decoder := DecoderFactory().decoder_for(encoding, schema)) is None:
        raise SemlinkError(
            f"Messages of {schema.name} are read from ROS 1, ROS 2 and Protobuf, and not from {encoding}."
        )
    return decoder


@cache
def _ros_decoder(encoding: str, type_name: str) -> Callable[[bytes], Any]:
    """A camera's messages are the same in every release, so a bag needs no definitions of its own."""
    from rosbags.typesys import Stores, get_typestore

    if encoding == "ros1":
        return partial(get_typestore(Stores.ROS1_NOETIC).deserialize_ros1, typename=type_name)
    return partial(get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr, typename=type_name)
