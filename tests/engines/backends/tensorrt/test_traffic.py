"""What a pair of 1242x375 costs on the bus, counted on the simulated GPU."""

import numpy as np
import pytest
from doubles.simulation import simulated_gpu
from semlink.engines.backends.tensorrt.lane import copy_into
from semlink.engines.build import building
from semlink.engines.bundle.bundle import open_parts
from semlink.runtime import Box, Receiver, Transmitter
from support import pushed, stereo_pair

SIZE = (1242, 375)


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with simulated_gpu(tmp_path_factory.mktemp("cache")) as device, pytest.MonkeyPatch.context() as patch:
        patch.setattr(building._Request, "run_ms", lambda request, runner: 1.0)
        for name, bundle in open_parts().items():
            if name in ("link", "detector", "predicted"):
                building.build(bundle, "server", precision="fp16", size=SIZE)
        yield device


@pytest.mark.long
@pytest.mark.parametrize(
    ("coding", "options", "most_mb"),
    [
        ("independent", {"ratio": 30, "regions": [Box(300, 100, 600, 300)]}, 7),
        ("independent", {"ratio": 30, "classes": "cyclist"}, 7),
        ("predicted", {"bitrate": "1M"}, 4),
        ("predicted", {"bitrate": "8M"}, 4),
    ],
)
def test_each_end_moves_little_and_waits_three_times_at_most(gpu, coding, options, most_mb, record_property):
    def counted(work, *arguments):
        gpu.counts.clear()
        return work(*arguments), dict(gpu.counts)

    pair = stereo_pair(*SIZE)
    with Transmitter(coding=coding, **options) as transmitter, Receiver() as receiver:
        for _ in range(3):
            packets, sending = counted(transmitter.encode, pair.left, pair.right)
            frames, receiving = counted(pushed, receiver, packets)
    assert len(frames) == 1
    for side, counts in (("transmitter", sending), ("receiver", receiving)):
        record_property(side, counts)
        assert 0 < counts["bytes of uploads"] <= most_mb * 1e6
        assert 0 < counts["bytes of downloads"] <= most_mb * 1e6
        assert counts["synchronisations"] <= 3


def test_halves_are_rounded_as_numpy_rounds_them():
    wide = np.random.default_rng(0).normal(0, 300, (2, 5, 7, 48)).astype(np.float32)[..., ::2]
    narrow, back = np.empty(wide.shape, np.float16), np.empty(wide.shape, np.float32)
    copy_into(narrow, wide)
    copy_into(back, narrow)
    np.testing.assert_array_equal(back, wide.astype(np.float16))
