"""What test_ros.py runs inside its namespace. The robot's side is plain rclpy."""

import array
import itertools
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import Empty, Queue

import cv2
import numpy as np
import pytest
import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.serialization import serialize_message
from semlink import runtime
from semlink.cli.main import app
from semlink.runtime import Calibration, Object3D, ReceivedFrame, SemlinkError, open_source, ros_topics
from semlink.runtime.inputs.cameras import ros
from semlink.runtime.outputs.sinks import open_sink
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.messages import Message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import String
from support import stereo_pair, wait_until
from visualization_msgs.msg import Marker, MarkerArray

assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "Run it through test_ros.py."

PAIR = stereo_pair()
START_NS, STEP_NS = 1_700_000_000_123_456_789, 33_333_333
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Robot:
    def __init__(self, node):
        self.node, self.stamps_ns = node, []

    def camera(self, topics, *, qos=5, compressed=False, pair=PAIR):
        """Its stamps run at 30 a second, whatever the machine's pace."""
        kind = CompressedImage if compressed else Image
        publishers = [self.node.create_publisher(kind, topic, qos) for topic in topics]
        infos = [
            self.node.create_publisher(CameraInfo, f"{topic.split('/image')[0]}/camera_info", qos) for topic in topics
        ]
        height, width = pair.left.shape[:2]

        def film():
            self.stamps_ns.append(START_NS + len(self.stamps_ns) * STEP_NS)
            for side, (publisher, info, view) in enumerate(
                zip(publishers, infos, (pair.left, pair.right), strict=False)
            ):
                if compressed:
                    message = kind(
                        format="png", data=array.array("B", cv2.imencode(".png", view[..., ::-1])[1].tobytes())
                    )
                else:
                    message = kind(height=height, width=width, step=3 * width, encoding="bgr8")
                    message.data = array.array("B", view[..., ::-1].tobytes())
                message.header.frame_id = f"eye{side}_optical"
                message.header.stamp.sec, message.header.stamp.nanosec = divmod(self.stamps_ns[-1], 10**9)
                lens = np.array([[150.0, 0, width / 2], [0, 150, height / 2], [0, 0, 1]])
                matrices = {"k": lens.ravel(), "r": np.eye(3).ravel(), "p": np.c_[lens, [-15 * side, 0, 0]].ravel()}
                info.publish(CameraInfo(header=message.header, width=width, height=height, **matrices))
                publisher.publish(message)

        self.node.create_timer(STEP_NS / 1e9, film)

    def hear(self, kind, topic, qos=50):
        self.node.create_subscription(kind, topic, (heard := []).append, qos)
        return heard

    def say(self, message, topic):
        publisher = self.node.create_publisher(type(message), topic, 5)
        self.node.create_timer(0.05, lambda: publisher.publish(message))


@pytest.fixture
def robot():
    rclpy.init(context=(context := rclpy.Context()))
    (executor := SingleThreadedExecutor(context=context)).add_node(node := rclpy.create_node("robot", context=context))
    over = threading.Event()
    thread = threading.Thread(target=lambda: [executor.spin_once(0.02) for _ in iter(over.is_set, True)])
    thread.start()
    yield Robot(node)
    over.set()
    thread.join()
    node.destroy_node()
    context.shutdown()


def stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


@pytest.mark.parametrize(
    ("ending", "options"),
    [("", {}), ("", {"qos": qos_profile_sensor_data}), ("/compressed", {"compressed": True})],
    ids=["reliable", "best effort", "compressed"],
)
def test_two_topics_are_a_calibrated_pair(robot, caplog, ending, options):
    robot.camera(topics := [f"/stereo/{side}/image_raw{ending}" for side in ("left", "right")], **options)
    with open_source([f"ros2:{topic}" for topic in topics]) as source:
        pairs = list(itertools.islice(source, 3))
    np.testing.assert_array_equal([(pair.left, pair.right) for pair in pairs], [(PAIR.left, PAIR.right)] * 3)
    assert {pair.time_ns for pair in pairs} <= set(robot.stamps_ns)
    assert {(pair.frame_ids, pair.calibration.baseline_m) for pair in pairs} == {
        (("eye0_optical", "eye1_optical"), 0.1)
    }
    assert (source.report()["skew_ms"]["max"], caplog.text) == (0, "")


@pytest.mark.parametrize(
    ("topic", "cause"),
    [
        ("/typo/image", "nobody publishes it in ROS domain 0. The topics with pictures are: /front/image, /idle/image"),
        ("/front/camera_info", "carries CameraInfo, and no pictures"),
        ("/idle/image", "the node robot offers it, but nothing came"),
    ],
)
def test_when_nothing_comes_it_says_why(robot, monkeypatch, topic, cause):
    monkeypatch.setattr(ros, "SILENCE_S", 3)
    robot.camera(["/front/image"])
    robot.node.create_publisher(Image, "/idle/image", 1)
    with pytest.raises(SemlinkError, match=cause):
        open_source(f"ros2:{topic}", mono=True)


def test_a_rig_file_takes_topics(robot, tmp_path):
    robot.camera(["/rear/image_raw"])
    (tmp_path / "rig.yaml").write_text("cameras:\n  - {name: rear, source: 'ros2:/rear/image_raw', mono: true}\n")
    _, sources = runtime.open_rig(tmp_path / "rig.yaml", bitrate="1M")
    with sources["rear"] as source:
        assert next(iter(source)).time_ns in robot.stamps_ns


def test_a_rigs_frame_comes_out_with_its_calibration_and_boxes(robot):
    lens = np.array([[150.0, 0, 80], [0, 150, 48], [0, 0, 1]])
    calibration = Calibration(np.c_[lens, [9, 0, 0]], np.c_[lens, [-6, 0, 0]])
    car = Object3D("Car", 0.9, (1, 1, 9, 9), None, (1, 0.5, 20), (1.5, 1.6, 3.9), 1.0, id=7)
    frame = ReceivedFrame(PAIR.left, PAIR.right, 0, 0.0, ((), ()), 0.0, calibration, [car], camera="rear-1")
    images = robot.hear(Image, "/link/rear_1/right/image_rect", qos_profile_sensor_data)
    infos, markers = (
        robot.hear(CameraInfo, "/link/rear_1/right/camera_info"),
        robot.hear(MarkerArray, "/link/rear_1/objects"),
    )
    with open_sink("ros2:/link", objects=True) as sink:
        wait_until(lambda: sink.frame(replace(frame, time_ns=START_NS)) and images and infos and markers)
    np.testing.assert_array_equal(np.reshape(images[0].data, PAIR.right.shape), PAIR.right)
    assert (stamp_ns(images[0]), images[0].encoding, infos[0].p[3]) == (START_NS, "rgb8", pytest.approx(-15))
    clear, box, text = markers[0].markers
    assert (clear.action, box.type, box.id, text.text) == (Marker.DELETEALL, Marker.CUBE, 7, "Car")
    assert (box.pose.position.x, box.pose.position.z, box.scale.x) == pytest.approx((1.06, 20, 3.9))


def test_a_camera_and_listed_topics_cross_a_link_by_command(robot, tmp_path):
    robot.camera(["/front/image_raw"])
    (odometry := Odometry(child_frame_id="base")).pose.pose.position.x = 4.5
    (command := Twist()).linear.x = 0.25
    for message, topic in ((odometry, "/odom"), (command, "/desk/cmd_vel"), (String(data="secret"), "/unlisted")):
        robot.say(message, topic)
    images, odometries = robot.hear(Image, "/link/left/image_rect"), robot.hear(Odometry, "/desk/odom")
    commands, receiver, addresses = robot.hear(Twist, "/cmd_vel"), runtime.Receiver(), Queue()
    stop = threading.Event()
    desk = {"send": ["/desk/cmd_vel"], "receive": ["/odom:=/desk/odom", "/unlisted:=/desk/unlisted"]}
    with ThreadPoolExecutor(1) as pool, ros_topics(receiver.remote, **desk):
        receiving = pool.submit(
            runtime.receive, receiver, "udp://127.0.0.1:0", "ros2:/link", stop=stop, on_listening=addresses.put
        )
        words = "transmit ros2:/front/image_raw --mono --bitrate 1M --detector none --frames 120 --ros-send /odom"
        try:
            app(
                [*words.split(), "--ros-receive", "/desk/cmd_vel:=/cmd_vel", "--to", addresses.get(timeout=200)],
                standalone_mode=False,
            )
            wait_until(lambda: images and odometries and commands)
            assert not robot.node.count_publishers("/desk/unlisted")
        finally:
            stop.set()
        receiving.result()
    assert (odometries[0], commands[0]) == (odometry, command)
    assert {stamp_ns(image) for image in images} <= set(robot.stamps_ns)
    assert {image.header.frame_id for image in images} == {"eye0_optical"}
    assert psnr_db(PAIR.left, np.reshape(np.array(images[-1].data, np.uint8), PAIR.left.shape)) > 30


class End:
    """A link's end whose other side is the test."""

    def __init__(self):
        self.sent, self.coming = [], Queue()

    def send(self, name, data, *, reliable=True):
        self.sent.append((name, data, reliable))

    def take(self, timeout_s=0):
        try:
            return [self.coming.get_nowait()]
        except Empty:
            return []


def packed(text, type_name="std_msgs/msg/String"):
    return zlib.compress(b"N" + type_name.encode() + b"\0" + serialize_message(String(data=text)))


def test_only_a_fresh_message_of_a_listed_topic_and_a_known_type_is_published(robot, caplog):
    heard, end = robot.hear(String, "/say"), End()
    with ros_topics(end, receive=["/say"]):
        wait_until(lambda: end.coming.put(Message("/say", packed("hello"), 0)) or heard)
        for message in (
            Message("/say", packed("stale"), 2),
            Message("/other", packed("unlisted"), 0),
            Message("/say", packed("code", "this/msg/String"), 0),
            Message("/say", b"noise", 0),
            Message("/say", packed("last"), 0),
        ):
            end.coming.put(message)
        wait_until(lambda: heard[-1].data == "last")
    assert {message.data for message in heard} == {"hello", "last"}
    assert "not listed here" in caplog.text
    assert "not installed here" in caplog.text


def test_a_latched_topic_reaches_a_subscriber_that_comes_late(robot):
    robot.node.create_publisher(String, "/model", LATCHED).publish(String(data="robot"))
    with ros_topics(near := End(), send=["/model"]), ros_topics(far := End(), receive=["/model:=/far/model"]):
        wait_until(lambda: near.sent)
        far.coming.put(Message(*near.sent[0][:2], 9))
        wait_until(lambda: robot.node.count_publishers("/far/model"))
        heard = robot.hear(String, "/far/model", LATCHED)
        wait_until(lambda: heard)
    assert (heard[0].data, near.sent[0][2]) == ("robot", True)


def test_a_topic_does_not_go_round_where_both_ends_share_a_domain(caplog):
    with ros_topics(End(), send=["/say"]), ros_topics(far := End(), receive=["/say"]):
        far.coming.put(Message("/say", packed("hello"), 0))
        wait_until(lambda: "would go round" in caplog.text)
