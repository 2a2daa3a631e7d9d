"""A node of ROS 2, through the user's own rclpy. It has a context of its own, and leaves their program's alone."""

import importlib
import importlib.util
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...common.errors import SemlinkError

ROS_SCHEME = "ros2"
_TOPIC = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)
_TYPE = re.compile(r"([a-z]\w*)/msg/([A-Z]\w*)", re.ASCII)
_MATCHING_S = 0.25
_PROFILE_NAMES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
_DDS_PROFILE = Path(__file__).with_name("fastdds.xml")


def topic_name(name: str) -> str:
    if not _TOPIC.fullmatch(topic := "/" + name.strip().strip("/")):
        raise SemlinkError(f"A ROS topic is like /camera/image_raw, in letters, digits and _; got {name[:80]!r}.")
    return topic


def ros_library() -> Any:
    try:
        import rclpy
        import rclpy.executors
        import rclpy.qos
        import rclpy.serialization
    except ImportError as error:
        raise SemlinkError(
            f"ROS 2 needs its rclpy ({str(error).splitlines()[0]}). Run: source /opt/ros/DISTRO/setup.bash, and "
            "install semlink for the Python that ROS was built with."
        ) from None
    return rclpy


@lru_cache(64)
def message_class(type_name: str) -> Any:
    """The name may come from the other end of a link, so only a package of messages is ever imported."""
    if found := _TYPE.fullmatch(type_name):
        package = importlib.util.find_spec(found[1])
        folders = (package and package.submodule_search_locations) or ()
        if any(Path(folder, "msg", "__init__.py").is_file() for folder in folders):
            kind = getattr(importlib.import_module(f"{found[1]}.msg"), found[2], None)
            if hasattr(kind, "get_fields_and_field_types"):
                return kind
    raise SemlinkError(f"The message type {type_name[:80]!r} is not installed here. Source the workspace that has it.")


class Node(ExitStack):
    """Use it from one thread."""

    def __init__(self, role: str, depth: int = 5) -> None:
        """`depth` is how many messages of a topic may wait."""
        super().__init__()
        self.ros, self._depth = ros_library(), depth
        if not any(map(os.environ.get, _PROFILE_NAMES)) and not any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
            os.environ.update(dict.fromkeys(_PROFILE_NAMES, str(_DDS_PROFILE)))
        context = self.ros.Context()
        self.ros.init(args=[], context=context)
        self.callback(context.try_shutdown)
        name = f"semlink_{role}_{secrets.token_hex(3)}"
        self._node = self.ros.create_node(name, context=context, enable_rosout=False, start_parameter_services=False)
        self.callback(self._node.destroy_node)
        self._executor = self.ros.executors.SingleThreadedExecutor(context=context)
        self.callback(self._executor.shutdown)
        self._executor.add_node(self._node)
        self._subscriptions: dict[str, tuple[object, Any]] = {}
        self._publishers: dict[tuple[str, Any], Any] = {}
        self._matched_s = -_MATCHING_S

    def topics(self) -> dict[str, str]:
        """Those that have a publisher, with their types."""
        known = self._node.get_topic_names_and_types()
        return {name: types[0] for name, types in known if self._node.count_publishers(name)}

    def publishers(self, topic: str) -> list[Any]:
        return list(self._node.get_publishers_info_by_topic(topic))

    def is_time_to_match(self) -> bool:
        """Publishers come and go, so `subscribe` is called again and again."""
        if is_due := time.monotonic() - self._matched_s >= _MATCHING_S:
            self._matched_s = time.monotonic()
        return is_due

    def subscribe(self, topic: str, take: Callable[[Any], object], *, latched: bool = True) -> None:
        """Ask for the most that all of the topic's publishers offer. If one offered less, nothing of it would come."""
        if not (publishers := self.publishers(topic)):
            return
        is_reliable = {each.qos_profile.reliability for each in publishers} == {self.ros.qos.ReliabilityPolicy.RELIABLE}
        wanted = publishers[0].topic_type, is_reliable, latched and self.is_latched(topic)
        had, subscription = self._subscriptions.get(topic, (None, None))
        if wanted != had:
            kind = message_class(wanted[0])
            if subscription:
                self._node.destroy_subscription(subscription)
            subscription = self._node.create_subscription(kind, topic, take, self._qos(*wanted[1:]))
            self._subscriptions[topic] = wanted, subscription

    def is_latched(self, topic: str) -> bool:
        kept = self.ros.qos.DurabilityPolicy.TRANSIENT_LOCAL
        return {each.qos_profile.durability for each in self.publishers(topic)} == {kept}

    def publish(self, topic: str, message: Any, *, latched: bool = False) -> None:
        """Reliably, which serves subscribers of either kind."""
        if (key := (topic, type(message))) not in self._publishers:
            self._publishers[key] = self._node.create_publisher(type(message), topic, self._qos(True, latched))
        self._publishers[key].publish(message)

    def spin(self, timeout_s: float) -> None:
        self._executor.spin_once(timeout_s)

    def _qos(self, is_reliable: bool, is_latched: bool) -> Any:
        reliability, durability = self.ros.qos.ReliabilityPolicy, self.ros.qos.DurabilityPolicy
        return self.ros.qos.QoSProfile(
            depth=self._depth,
            reliability=reliability.RELIABLE if is_reliable else reliability.BEST_EFFORT,
            durability=durability.TRANSIENT_LOCAL if is_latched else durability.VOLATILE,
        )
