import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import Box, SemlinkError
from semlink.runtime.radio import Channel, modem
from semlink.runtime.radio.convolutional import protect, protected_length, recover
from semlink.runtime.radio.modem import Demodulator, Heading, Message, modulate
from semlink.runtime.values.calibration import Calibration

HEADING = Heading(0xABCD1234, 7, -5, 160, 96)
MESSAGE = bytes(range(200))
# A few values hold most of the power, as a picture's do.
VALUES = (np.random.default_rng(0).laplace(size=20_000) * 300 / np.arange(5, 20_005) ** 0.5).astype(np.float32)
BURST = modulate(HEADING, MESSAGE, VALUES)


def bursts(symbols, gains=None, demodulator=None):
    return list((demodulator or Demodulator()).push(symbols, np.ones_like(symbols) if gains is None else gains))


@pytest.mark.parametrize("size", [1, 12, 13, 900])
def test_protected_bytes_survive_fading_at_0_db(size):
    message = np.random.default_rng(size).bytes(size)
    received, gains = Channel(0, "rayleigh", size)(protect(message))
    assert len(received) == protected_length(size)
    assert recover(received * gains.conj(), size) == message


def test_bytes_beyond_repair_are_never_passed_on():
    assert recover(Channel(-10)(protect(MESSAGE))[0], len(MESSAGE)) is None


def test_a_burst_has_unit_power_and_low_peaks():
    assert np.square(np.abs(BURST)).mean() == pytest.approx(1, abs=1e-4)
    assert np.abs(BURST).max() < 4 < np.abs(VALUES).max() / VALUES.std() / 4


@pytest.mark.parametrize("model", ["awgn", "rayleigh"])
@pytest.mark.parametrize("snr_db", [0, 18])
def test_the_receiver_measures_the_noise_that_is_in_the_values(model, snr_db):
    (burst,) = bursts(*Channel(snr_db, model)(BURST))
    assert (burst.heading, burst.message) == (HEADING, MESSAGE)
    assert burst.snr_db == pytest.approx(snr_db, abs=0.3)
    assert np.square(burst.values - VALUES).mean() == pytest.approx(burst.noise_power, rel=0.1)


@pytest.mark.parametrize("gain", [1e-6j, -3e4 + 1e4j])
def test_bursts_are_found_at_any_place_amplitude_and_phase_in_pieces_of_any_size(gain):
    silence, noise = np.zeros(9001, np.complex64), Channel(0)(np.zeros(777, np.complex64))[0]
    stream = np.concatenate([BURST[3000:], silence, BURST, noise, BURST, BURST[:-1]]) * np.complex64(gain)
    demodulator = Demodulator()
    pieces = np.split(stream, np.sort(np.random.default_rng(0).integers(len(stream), size=40)))
    found = [burst for piece in pieces for burst in bursts(piece, None, demodulator)]
    assert (len(found), demodulator.lost, demodulator.is_inside_burst) == (2, 0, True)
    np.testing.assert_allclose(found[1].values, VALUES, atol=1e-2)


@pytest.mark.parametrize("damaged", [slice(256, 1000), slice(1100, 6000)])
def test_a_destroyed_header_or_message_costs_only_its_own_frame(damaged):
    stream, demodulator = np.tile(BURST, 2), Demodulator()
    stream[damaged] = 0
    assert (len(bursts(stream, None, demodulator)), demodulator.lost) == (1, 1)


@pytest.mark.parametrize("dropped", [1, 100, 2000])
def test_dropped_samples_cost_their_own_frame_and_are_counted(dropped):
    stream, demodulator = np.delete(np.tile(BURST, 2), len(BURST) - 5000 + np.arange(dropped)), Demodulator()
    (burst,) = bursts(*Channel(3, "rayleigh")(stream), demodulator)
    assert (demodulator.lost, demodulator.shortened, burst.blank_share) == (1, 1, 0)
    assert np.square(burst.values - VALUES).mean() == pytest.approx(burst.noise_power, rel=0.1)


def test_samples_that_a_radio_replaced_by_zeros_mark_their_burst():
    stream = BURST.copy()
    stream[-5000:-4000] = 0
    assert bursts(stream)[0].blank_share == 0.1


def test_a_burst_of_version_1_has_no_tail(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(modem, "SYMBOLS_VERSION", 1)
        older = modulate(HEADING, MESSAGE, VALUES)[:-128]
    assert len(bursts(np.tile(older, 2))) == 2


def test_a_header_cannot_ask_for_more_than_its_frame_could_take():
    demodulator = Demodulator()
    assert not bursts(modulate(Heading(1, 0, 0, 64, 64), b"", np.ones(200_000, np.float32))[:2000], None, demodulator)
    assert (demodulator.lost, demodulator.is_inside_burst) == (1, False)


def test_a_newer_format_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(modem, "SYMBOLS_VERSION", 3)
        newer = modulate(HEADING, b"", VALUES)
    with pytest.raises(SemlinkError, match="Upgrade"):
        bursts(newer)


def test_a_message_keeps_boxes_and_calibration():
    boxes = (Box(1, 2, 30, 40, "person", 1.0),), (Box(0, 0, 1920, 1200, "vehicle", 0.2), Box(5, 5, 6, 6))
    calibration = Calibration(np.eye(3, 4) * 700, np.eye(3, 4) * 700 - 0.5)
    parsed = Message.parse(Message(boxes, calibration, b"rest").to_bytes())
    assert (parsed.boxes, parsed.calibration, parsed.description) == (boxes, calibration, b"rest")


@given(st.integers(0, 3), st.integers(0, 3), st.booleans(), st.binary(max_size=160))
def test_any_message_is_parsed_whole_or_refused(left, right, calibrated, rest):
    parsed = Message.parse(bytes([left, 0, right, 0, calibrated]) + rest)
    assert parsed is None or (len(parsed.to_bytes()), *map(len, parsed.boxes)) == (5 + len(rest), left, right)


def test_the_channel_has_the_stated_powers_and_repeats_with_its_seed():
    ones = np.ones(100_000, np.complex64)
    received, gains = Channel(10, "Rayleigh", 3)(ones)
    powers = np.square(np.abs(gains))
    assert (powers.mean(), (powers < 0.1).mean()) == pytest.approx((1, 1 - np.exp(-0.1)), rel=0.03)
    assert np.square(np.abs(received - gains)).mean() == pytest.approx(0.1, rel=0.02)
    again = Channel(10, "rayleigh", 3)
    np.testing.assert_array_equal(np.concatenate([again(ones[:7])[0], again(ones[7:])[0]]), received)
    assert not np.array_equal(Channel(10, "rayleigh", 4)(ones)[0], received)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Channel(float("nan")), "SNR"),
        (lambda: Channel(5, "rician"), "awgn, rayleigh"),
        (lambda: Channel(5)(np.ones(4)), "complex"),
        (lambda: Channel(5)([1j * np.inf]), "not finite"),
    ],
)
def test_bad_input_to_the_channel_is_named(attempt, cause):
    with pytest.raises(SemlinkError, match=cause):
        attempt()
