import pytest
from semlink.runtime.serving.limits import LIVE_S, Places, RateLimit


@pytest.mark.parametrize(("per_s", "allowed"), [(10, 100 + 10), (0.5, 5 + 2)])
def test_a_flood_gets_its_rate_and_one_burst(per_s, allowed):
    limit = RateLimit(per_s)
    assert sum(limit.allows(step / 1000) for step in range(10_005)) == allowed


def test_a_camera_at_the_limit_loses_nothing_to_jitter():
    limit = RateLimit(30)
    assert all(limit.allows(number / 30 + 0.03 * (number % 2)) for number in range(10_000))


def test_a_place_is_kept_until_its_stream_falls_silent():
    places = Places(2)
    assert [places.claim(name, 0) for name in "abc"] == [True, True, False]
    assert [places.claim(name, LIVE_S - 1) for name in "ca"] == [False, True]
    assert [places.claim(name, LIVE_S + 1) for name in "cba"] == [True, False, True]
    assert places.taken(LIVE_S + 1) == 2
