import pytest
from semlink.engines.build.building import chosen_sides, parts_to_build
from semlink.engines.bundle.bundle import open_parts
from semlink.engines.runner import Runner
from semlink.runtime import StereoFinder, open_source
from semlink.runtime.objects.drawing import DRAWN_SCORE
from semlink.runtime.objects.finder import find_objects
from support import KITTI, needs_data


def sure(objects):
    return [each for each in objects if each.score >= DRAWN_SCORE]


@needs_data
def test_a_table_top_is_no_car_and_the_cars_of_a_road_stay():
    finder = StereoFinder()
    room, road = (next(iter(open_source(KITTI.parent / "video" / name))) for name in ("conveyor.mp4", "road"))
    assert sure(find_objects(finder.networks.runners, room.left, room.left, None))
    assert not sure(finder(room.left, room.left))
    assert len(sure(finder(road.left, road.left))) >= 3


def test_the_witness_runs_on_the_chosen_backend_and_is_reported_and_closed(monkeypatch):
    closed = {}
    monkeypatch.setattr(Runner, "close", lambda runner: closed.update({runner.stage.name: runner.precision}))
    with StereoFinder(precision="fp32") as finder:
        assert finder.report()["stage_precisions"] == dict.fromkeys(["detector", "proposer", "describer"], "fp32")
    assert closed["detector"] == "fp32"


@pytest.mark.parametrize("names", [("link", "detector", "objects"), ("detector", "objects"), ("detector",)])
@pytest.mark.parametrize("side", ["receiver", None])
def test_a_receiver_is_built_with_its_witness(names, side):
    parts = {name: bundle for name, bundle in open_parts().items() if name in names}
    assert parts_to_build(parts, "triton", side) == parts
    assert list(parts["detector"].stages(*chosen_sides(parts["detector"], "triton", side))) == ["detector"]
