"""The messages of a ROS 1 bag, a ROS 2 bag or an MCAP file, and which topics are the views and their calibration."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from ....common.errors import SemlinkError, needs_extra
from ..finishing import RigFinder
from ..pairing import RATE_FRAMES, real_fps
from .messages import CALIBRATION_KINDS, PICTURE_KINDS, info_entries, info_rig, info_topic, message_kind, stamp_of

_NOT_A_VIEW = re.compile(r"depth|disparity|confidence", re.IGNORECASE)
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|\d+")
_SUFFIXES = (".bag", ".db3", ".mcap")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_FOXGLOVE_FIELDS = {
    "CompressedVideo": "uint8[] data, string format",
    "CompressedImage": "uint8[] data, string format",
    "RawImage": "uint32 width, uint32 height, string encoding, uint32 step, uint8[] data",
    "CameraCalibration": "uint32 width, uint32 height, string distortion_model, float64[] d, float64[9] k, "
    "float64[9] r, float64[12] p",
}
"""Of foxglove_msgs, after the time and the frame's id."""
_MOST_MESSAGE_BYTES = 200_000_000
_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover"}


@dataclass(frozen=True)
class Topic:
    kind: str
    """Its type without the package, such as CompressedImage."""
    messages: int | None


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any([*path.glob("*.db3*"), *path.glob("*.mcap*")])
    if path.suffix.lower() in (".zstd", ".zst") and path.with_suffix("").suffix.lower() in _SUFFIXES:
        raise SemlinkError(f"{path} is a compressed part of a bag. Give the bag's folder, or decompress it: zstd -d")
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
                # With no index, sorting would hold the whole file in memory.
                is_indexed = bool(reader.get_summary())
                for schema, channel, message in reader.iter_messages([topic], log_time_order=is_indexed):
                    if channel.id not in decoders:
                        decoders[channel.id] = _mcap_decoder(channel.message_encoding, schema)
                    yield decoders[channel.id](message.data), message.log_time
            else:
                encoding = "ros1" if self.path.suffix.lower() == ".bag" else "cdr"
                for connection, time_ns, data in reader.messages(reader.topics[topic].connections):
                    yield _ros_message(encoding, connection.msgtype, data), time_ns

    def stamped(self, topic: str) -> Iterator[tuple[Any, int]]:
        """Each message with when it was taken or, if its publisher leaves every stamp at 0, when it was recorded."""
        messages = self.messages(topic)
        first = list(itertools.islice(messages, 2))
        has_stamps = len(first) < 2 or any(stamp_of(message) for message, _ in first)
        for message, recorded_ns in itertools.chain(first, messages):
            yield message, stamp_of(message) if has_stamps else recorded_ns

    def fps(self, topic: str) -> float:
        return real_fps([stamp_ns / 1e9 for _, stamp_ns in itertools.islice(self.stamped(topic), RATE_FRAMES)])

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


def chosen_topics(bag: Bag, chosen: str | None, mono: bool) -> list[str]:
    """The left and the right view, or one that holds both. For `mono`, one camera or the left of a pair."""
    pictures = sorted(name for name, topic in bag.topics.items() if topic.kind in PICTURE_KINDS and topic.messages != 0)
    if not pictures:
        raise SemlinkError(f"{bag.path} has no topic with pictures. Its topics are: {', '.join(bag.topics) or 'none'}")
    like = "?topics=TOPIC" if mono else "?topics=LEFT,RIGHT"
    advice = f"Put {like} after its name, from these: {', '.join(pictures)}"
    if chosen is not None:
        by_name = {name.strip("/"): name for name in pictures}
        names = [word.strip().strip("/") for word in chosen.split(",")]
        if not (by_name.keys() >= set(names) and len(set(names)) == len(names) <= (1 if mono else 2)):
            raise SemlinkError(f"{chosen!r} does not name the views in {bag.path}. {advice}")
        return [by_name[name] for name in names]
    views = [name for name in pictures if not _NOT_A_VIEW.search(name)]
    pairs = [list(pair) for pair in itertools.combinations(views, 2) if _are_partners(*pair)]
    if len(views) == 1:
        return views
    if len(pairs) == 1 and (len(views) == 2 or not mono):
        return pairs[0][: 1 if mono else 2]
    raise SemlinkError(f"{bag.path} does not tell which topics are the views. {advice}")


def _are_partners(first: str, second: str) -> bool:
    """Whether two names differ only in their side, or in a camera's number. In sorted order, the left comes first."""
    return _SIDE.sub("", first.lower()) == _SIDE.sub("", second.lower())


def camera_rig(bag: Bag, topics: Sequence[str], mono: bool, settings: Mapping[str, str]) -> RigFinder | None:
    """From the first message of each view's camera_info, if each has one."""
    candidates = [name for name, each in bag.topics.items() if each.kind in CALIBRATION_KINDS]
    names = {info: None for topic in topics if (info := info_topic(candidates, topic))}
    infos = {f"{name} of {bag.path}": info for name in names for info, _ in itertools.islice(bag.messages(name), 1)}
    if len(infos) != (1 if mono else 2):
        return None
    rig = cache(lambda: info_rig([info_entries(name, info, settings) for name, info in infos.items()], topics[0]))
    return lambda name, size: rig()


def _ros_topics(reader: Any) -> dict[str, Topic]:
    return {name: Topic(message_kind(each.msgtype or ""), each.msgcount) for name, each in reader.topics.items()}


def _mcap_topics(reader: Any) -> dict[str, Topic]:
    if (summary := reader.get_summary()) is None:
        counts = Counter(
            (channel.topic, schema.name) for schema, channel, _ in reader.iter_messages(log_time_order=False) if schema
        )
        return {topic: Topic(message_kind(kind), count) for (topic, kind), count in counts.items()}
    topics: dict[str, Topic] = {}
    for channel in summary.channels.values():
        count = summary.statistics and summary.statistics.channel_message_counts.get(channel.id, 0)
        if count and channel.topic in topics:
            count += topics[channel.topic].messages
        if channel.schema_id and (count or channel.topic not in topics):
            topics[channel.topic] = Topic(message_kind(summary.schemas[channel.schema_id].name), count)
    return topics


def _mcap_decoder(encoding: str, schema: Any) -> Callable[[bytes], Any]:
    if encoding in ("ros1", "cdr"):
        return partial(_ros_message, encoding, re.sub("/(msg/)?", "/msg/", schema.name))
    with needs_extra("ros", "Reading an MCAP file"):
        from mcap_protobuf.decoder import DecoderFactory
    if (decoder := DecoderFactory().decoder_for(encoding, schema)) is None:
        raise SemlinkError(
            f"Messages of {schema.name} are read from ROS 1, ROS 2 and Protobuf, and not from {encoding}."
        )
    return decoder


def _ros_message(encoding: str, type_name: str, data: bytes) -> Any:
    import zstandard
    from rosbags.serde import SerdeError

    if encoding == "cdr":
        if data[:4] == _ZSTD_MAGIC:  # Only the bag's metadata.yaml says that its messages are compressed one by one.
            data = zstandard.ZstdDecompressor().stream_reader(data).read(_MOST_MESSAGE_BYTES)
        return _types(encoding).deserialize_cdr(data, type_name)
    try:
        return _types(encoding).deserialize_ros1(data, type_name)
    except SerdeError:  # Intel's RealSense recorder adds a float, the unit of depth, to each Image.
        return _types(encoding).deserialize_ros1(data[:-4], type_name)


@cache
def _types(encoding: str) -> Any:
    """A camera's messages are the same in every release, so a bag needs no definitions of its own."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE)
    for kind, fields in _FOXGLOVE_FIELDS.items():
        text = f"builtin_interfaces/Time timestamp, string frame_id, {fields}".replace(", ", "\n")
        store.register(get_types_from_msg(text, f"foxglove_msgs/msg/{kind}"))
    return store
