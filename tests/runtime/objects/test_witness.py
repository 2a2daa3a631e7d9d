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
