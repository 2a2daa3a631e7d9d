import pytest
from semlink.engines.build.sizing import size_stage
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.parts.link import EDGE_STAGES
from support import semlink_json


def test_a_plain_product_is_counted_as_by_hand():
    blocks = 2 * 80 * 40
    sizing = size_stage(Bundle.open(), EDGE_STAGES["analysis"], "fp32", (640, 320))
    assert sizing.gmacs == pytest.approx(blocks * 192 * 192 / 1e9)
    assert sizing.weights_mb == pytest.approx(4 * 192 * 192 / 1e6, rel=0.02)
    arithmetic_s, transfer_s = 2 * blocks * 192 * 192 / (5e12 / 8), blocks * 192 * (1 + 4) / 34e9
    assert sizing.estimate_ms["Orin Nano 4 GB"] == pytest.approx(1e3 * (arithmetic_s + transfer_s) / 0.25)


@pytest.mark.long
def test_the_transmitter_fits_an_orin_nano_and_the_build_says_what_to_run_there(tmp_path):
    built = semlink_json("build", "--target", "orin-nano", "--size", "1242x375", "--out", tmp_path / "my board")
    transmitter = built["sides"]["transmitter"]
    assert list(built["sides"]) == ["transmitter"]
    assert transmitter["gmacs"] <= 10
    assert transmitter["weights_mb"] + transmitter["activations_mb"] <= 256
    assert transmitter["estimate_ms"]["Orin Nano 4 GB"] < 8
    assert "no measurement" in built["estimate_ms_is"]
    assert built["on_board"][0] == "semlink build './my board' --target orin-nano --size 1242x375"
    assert semlink_json("verify", tmp_path / "my board")["passed"]
