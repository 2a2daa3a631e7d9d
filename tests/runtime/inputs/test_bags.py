"""Bags and MCAP files, written by the libraries that their recorders use."""

from contextlib import contextmanager
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from semlink.runtime import SemlinkError, StereoPair, open_source
from semlink.runtime.inputs.images import encode_png
from semlink.runtime.support.psnr import psnr_db
from support import stereo_pairs

pytest.importorskip("rosbags", reason="needs the extra ros")
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

PAIRS = stereo_pairs(4)
TIMES_S = [0, 0.05, 0.1, 0.15]
START_NS = 1_700_000_000 * 10**9
LEFT, RIGHT = "/stereo/left/image_raw", "/stereo/right/image_raw"
K = [150.0, 0, 80, 0, 150, 48, 0, 0, 1]


@contextmanager
def recorder(path):
    """Yield a function that records a message of sensor_msgs, from its stamp and its other fields."""
    is_ros1 = "ros1" in path.name
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    messages = []

    def record(topic, kind, time_s, **fields):
        stamp = store.types["builtin_interfaces/msg/Time"](*divmod(START_NS + round(1e9 * time_s), 10**9))
        header = store.types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "camera")
        if kind == "CameraInfo":
            fields = {name if is_ros1 or len(name) > 1 else name.lower(): value for name, value in fields.items()}
            fields |= {
                "binning_x": 0,
                "binning_y": 0,
                "roi": store.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False),
            }
        message = store.types[name := f"sensor_msgs/msg/{kind}"](header=header, **fields)
        messages.append((topic, name, bytes((store.serialize_ros1 if is_ros1 else store.serialize_cdr)(message, name))))

    yield record
    # They are recorded a second apart, which says nothing of when they were taken.
    timed = [(START_NS + number * 10**9, *message) for number, message in enumerate(messages)]
    kinds = {topic: name for topic, name, _ in messages}
    if path.suffix == ".mcap":
        with path.open("wb") as file:
            (writer := McapWriter(file)).start()
            channels = {}
            for topic, name in kinds.items():
                schema = writer.register_schema(
                    name.replace("/msg", "") if is_ros1 else name, "ros1msg" if is_ros1 else "ros2msg", b""
                )
                channels[topic] = writer.register_channel(topic, "ros1" if is_ros1 else "cdr", schema)
            for time_ns, topic, _, data in timed:
                writer.add_message(channels[topic], time_ns, data, time_ns)
            writer.finish()
        return
    plugin = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        connections = {topic: writer.add_connection(topic, name, typestore=store) for topic, name in kinds.items()}
        for time_ns, topic, _, data in timed:
            writer.write(connections[topic], time_ns, data)


def raw(samples, encoding="rgb8", padding=0):
    rows = np.pad(np.ascontiguousarray(samples).view(np.uint8).reshape(len(samples), -1), [(0, 0), (0, padding)])
    shape = {"height": samples.shape[0], "width": samples.shape[1], "step": rows.shape[1]}
    return shape | {"encoding": encoding, "is_bigendian": int(samples.dtype.byteorder == ">"), "data": rows.ravel()}


def camera_info(side, distortion=(0.0,) * 5):
    projection = np.c_[np.reshape(K, (3, 3)), [-15.0 * side, 0, 0]].ravel()
    matrices = {"D": np.array(distortion), "K": np.array(K), "R": np.eye(3).ravel(), "P": projection}
    return {"width": 160, "height": 96, "distortion_model": "plumb_bob"} | matrices


def stereo_bag(path, topics=(LEFT, RIGHT), dropped=None, info=camera_info, pairs=PAIRS):
    with recorder(path) as record:
        for number, (pair, time_s) in enumerate(zip(pairs, TIMES_S, strict=True)):
            for side, topic in reversed(list(enumerate(topics))):
                if (number, side) != dropped:
                    record(topic, "Image", time_s, **raw(pair.right if side % 2 else pair.left))
                record(f"{topic.rpartition('/')[0]}/camera_info", "CameraInfo", time_s, **info(side % 2))
    return path


def assert_plays(source, pairs=PAIRS):
    np.testing.assert_array_equal([(p.left, p.right) for p in source], [(p.left, p.right) for p in pairs])


@pytest.mark.parametrize("name", ["ros1.bag", "ros2", "ros2 in mcap", "ros2.mcap", "ros1.mcap"])
def test_a_bag_gives_its_views_stamps_and_calibration(tmp_path, caplog, name):
    assert_plays(source := open_source(path := stereo_bag(tmp_path / name)))
    assert (source.frames, source.fps, caplog.text) == (4, pytest.approx(20), "")
    assert [pair.time_s for pair in source] == pytest.approx(TIMES_S, abs=1e-6)
    assert [pair.time_ns for pair in source] == [START_NS + number * 50_000_000 for number in range(4)]
    assert {pair.frame_ids for pair in source} == {("camera", "camera")}
    assert {(pair.calibration.baseline_m, pair.calibration.focal_px) for pair in source} == {(0.1, 150)}
    np.testing.assert_array_equal(next(iter(open_source(path, mono=True))).right, PAIRS[0].left)
    for inner in path.glob("*_0.*") if path.is_dir() else []:
        assert_plays(open_source(inner))


def test_views_pair_by_their_stamps(tmp_path):
    assert_plays(source := open_source(stereo_bag(tmp_path / "ros1.bag", dropped=(1, 1))), PAIRS[:1] + PAIRS[2:])
    assert (source.report()["unpaired"], [pair.number for pair in source]) == (1, [0, 2, 3])


@pytest.mark.parametrize("is_swapped", [False, True])
def test_the_pictures_say_whether_a_positive_tx_is_a_wrong_sign_or_swapped_cameras(tmp_path, caplog, is_swapped):
    wall = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (96, 166, 3), np.uint8), (0, 0), 1)
    pairs, topics = [StereoPair(wall[:, :-6], wall[:, 6:])] * 4, (RIGHT, LEFT) if is_swapped else (LEFT, RIGHT)

    def info(side):
        return camera_info(-(side != is_swapped))

    (pair, *_) = open_source(stereo_bag(tmp_path / "a.mcap", topics, info=info, pairs=pairs))
    np.testing.assert_array_equal(pair.left, pairs[0].left)
    assert (pair.calibration.left[0, 3], pair.calibration.right[0, 3]) == (0, -15)
    assert ("swapped" in caplog.text) == is_swapped


def test_an_offset_of_disparity_moves_the_right_principal_point_and_no_pixel(tmp_path):
    assert_plays(source := open_source(f"{stereo_bag(tmp_path / 'a.mcap')}?disparity_offset_px=0.5"))
    calibration = next(iter(source)).calibration
    assert (calibration.left[0, 2], calibration.right[0, 2], calibration.baseline_m) == (80, 80.5, 0.1)


def test_a_topic_of_distances_is_not_called_damaged(tmp_path):
    with recorder(tmp_path / "a.mcap") as record:
        record("/depth", "CompressedImage", 0, **compressed(bytes(12) + encode_png(RGB), "16UC1; compressedDepth png"))
    with pytest.raises(SemlinkError, match="holds distances"):
        list(open_source(f"{tmp_path / 'a.mcap'}?topics=/depth", mono=True))


def test_raw_topics_are_rectified_and_rectified_ones_are_not(tmp_path):
    def info(side):
        return camera_info(side, (-0.02, 0, 0, 0, 0))

    assert_plays(open_source(stereo_bag(tmp_path / "a.mcap", ("/left/image_rect", "/right/image_rect"), info=info)))
    pair = next(iter(open_source(stereo_bag(tmp_path / "b.mcap", info=info))))
    matrix = np.reshape(K, (3, 3))
    assert (
        psnr_db(pair.left, cv2.undistort(PAIRS[0].left, matrix, info(0)["D"])) > 50 > psnr_db(pair.left, PAIRS[0].left)
    )


def test_the_one_pair_among_other_cameras_is_found(tmp_path):
    topics = ("/d/infra1/image", "/d/infra2/image", "/d/color/image", "/d/depth/image")
    assert_plays(open_source(stereo_bag(tmp_path / "a.mcap", topics)))


def test_ambiguous_topics_are_listed_and_can_be_chosen(tmp_path):
    path = stereo_bag(tmp_path / "a.mcap", [f"/cam{number}/image" for number in range(4)])
    for settings in ("", "?topics=/cam0/image,/cam9/image", "?topics=/cam0/image,/cam0/image"):
        with pytest.raises(SemlinkError, match=r"\?topics=LEFT,RIGHT.*/cam0/image, /cam1/image, /cam2/image, /cam3"):
            open_source(f"{path}{settings}")
    assert_plays(open_source(f"{path}?topics=/cam2/image,cam1/image"))


RGB = PAIRS[0].left
SMOOTH = cv2.GaussianBlur(RGB, (0, 0), 2) // np.array([1, 2, 4], np.uint8)
GREY = np.dstack([RGB[..., 1]] * 3)


def mosaic(pattern):
    channels = np.tile(np.reshape(["rgb".index(letter) for letter in pattern], (2, 2)), (48, 80))
    return np.take_along_axis(SMOOTH, channels[..., None], 2)[..., 0]


def semi_planar(rgb):
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YV12)
    return np.vstack([planes[:96], planes[96:].reshape(2, -1).T.reshape(48, -1)])


def compressed(data, name):
    return {"format": name, "data": np.frombuffer(data, np.uint8)}


ENCODINGS = {
    "padded rows": (raw(RGB, padding=6), RGB),
    "bgr8": (raw(RGB[..., ::-1], "bgr8"), RGB),
    "bgra8": (raw(cv2.cvtColor(RGB, cv2.COLOR_RGB2BGRA), "bgra8"), RGB),
    "mono8": (raw(GREY[..., 0], "mono8"), GREY),
    "12 bits, big-endian": (raw((GREY[..., 0].astype(int) * 16 + 1).astype(">u2"), "mono16"), GREY),
    "yuv422": (raw(cv2.cvtColor(SMOOTH, cv2.COLOR_RGB2YUV_UYVY), "yuv422"), SMOOTH),
    "png": (compressed(encode_png(RGB), "bgr8; png compressed bgr8"), RGB),
    "jpeg of rgb8": (compressed(cv2.imencode(".jpg", SMOOTH)[1], "rgb8; jpeg compressed rgb8"), SMOOTH),
    "nv21": (raw(semi_planar(SMOOTH), "nv21", padding=32) | {"height": 96}, SMOOTH),
    "jpeg": (compressed(cv2.imencode(".jpg", SMOOTH[..., ::-1])[1], "jpeg"), SMOOTH),
    "compressed mosaic": (compressed(cv2.imencode(".png", mosaic("rggb"))[1], "bayer_rggb8; png compressed"), SMOOTH),
} | {pattern: (raw(mosaic(pattern), f"bayer_{pattern}8"), SMOOTH) for pattern in ("rggb", "bggr", "gbrg", "grbg")}


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_encoding_gives_rgb(tmp_path, name):
    fields, expected = ENCODINGS[name]
    with recorder(tmp_path / "a.mcap") as record:
        record("/image", "CompressedImage" if "format" in fields else "Image", 0, **fields)
    (pair,) = open_source(tmp_path / "a.mcap", mono=True)
    assert psnr_db(expected, pair.left) > (38 if expected is SMOOTH else 60)


@pytest.mark.parametrize(
    ("changes", "cause"), [({"encoding": "32FC1"}, "has the encoding 32FC1"), ({"height": 97}, "no picture of 160x97")]
)
def test_a_message_that_is_no_view_is_named(tmp_path, changes, cause):
    with recorder(tmp_path / "a.mcap") as record:
        record("/image", "Image", 0, **raw(RGB) | changes)
    with pytest.raises(SemlinkError, match=cause):
        list(open_source(tmp_path / "a.mcap", mono=True))


@pytest.mark.parametrize(("name", "repair"), [("ros1.bag", "rosbag reindex"), ("a.mcap", "mcap recover")])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_cut_off_bag_names_its_repair(tmp_path, name, repair, kept):
    data = (path := stereo_bag(tmp_path / name)).read_bytes()
    path.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(SemlinkError, match=repair):
        list(open_source(path))


def test_foxgloves_video_and_calibration_are_read(tmp_path):
    import foxglove
    from foxglove import messages

    with foxglove.open_mcap(tmp_path / "a.mcap", context=(context := foxglove.Context())):
        for side, name in enumerate(("left", "right")):
            info = {key: value.tolist() if len(key) == 1 else value for key, value in camera_info(side).items()}
            foxglove.channels.CameraCalibrationChannel(f"/{name}/calibration", context=context).log(
                messages.CameraCalibration(**info)
            )
            channel = foxglove.channels.CompressedVideoChannel(f"/{name}/video", context=context)
            encoder = av.CodecContext.create("libx264", "w")
            encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 160, 96, "yuv444p", Fraction(1, 20)
            encoder.options = {"qp": "0", "tune": "zerolatency"}
            for pair, time_s in zip(PAIRS, TIMES_S, strict=True):
                (packet,) = encoder.encode(av.VideoFrame.from_ndarray(getattr(pair, name)))
                stamp = messages.Timestamp(0, round(1e9 * time_s))
                channel.log(messages.CompressedVideo(timestamp=stamp, data=bytes(packet), format="h264"))
    pairs = list(open_source(tmp_path / "a.mcap"))
    assert [pair.time_s for pair in pairs] == pytest.approx(TIMES_S)
    assert min(psnr_db(pair.right, original.right) for pair, original in zip(pairs, PAIRS, strict=True)) > 45
    assert pairs[0].calibration.baseline_m == 0.1
