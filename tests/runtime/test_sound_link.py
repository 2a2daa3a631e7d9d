import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import Foley, Receiver, SemlinkError, SoundSettings, StereoPair, Transmitter, receive, transmit
from semlink.runtime.inputs.video import read_audio
from semlink.runtime.sound.generation.generator import WindowGenerator
from semlink.runtime.sound.generation.joining import Joiner
from semlink.runtime.sound.listening import cue_features
from semlink.runtime.sound.sending import cue_rows
from semlink.runtime.wire.packets import FrameHeader, SoundCues, frame_packets, parse_packet
from sound_support import RATE, moving_pictures, rms, tags
from support import pushed

QUICK = SoundSettings(steps=3, window_s=1)
PAIRS = [StereoPair(picture, picture, number / 10) for number, picture in enumerate(moving_pictures(30))]


def sent(transmitter, pairs=PAIRS, before=lambda number: None):
    frames = []
    for number, pair in enumerate(pairs):
        before(number)
        frames.append(transmitter.encode(pair.left, pair.right, time_s=pair.time_s, boxes=([], [])))
    return [*frames, [*transmitter.flush(), transmitter.finish()]]


def joined(frames):
    return [packet for frame in frames for packet in frame]


def cues(packets):
    return [body for packet in packets if isinstance(body := parse_packet(packet).body, SoundCues)]


def heard(receiver, packets):
    frames = pushed(receiver, packets) + receiver.flush()
    return len(frames), np.concatenate([sound.samples for sound in receiver.take_sound(finish=True)])


@pytest.fixture(scope="module")
def stream(int8):
    return sent(Transmitter(ratio=10, sound=True, prompt="an engine idling", backend=int8))


@pytest.fixture
def windows(monkeypatch):
    """Each window's prompts, as the real generator is given them."""
    seen, latents = [], WindowGenerator.latents
    monkeypatch.setattr(WindowGenerator, "latents", lambda *given: seen.append(given[2]) or latents(*given))
    return seen


@given(st.text(max_size=120) | st.none(), st.sampled_from([64, 512]), st.integers(1, 40))
def test_cues_survive_a_packet(text, width, frames):
    features = np.random.default_rng(frames).standard_normal((frames, width), np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    count, rows = cue_rows(features, text)
    body = SoundCues(7, -5, 9, text, width, rows)
    (packet,) = frame_packets(FrameHeader(1, 2, 3, 4, 64, 64), [body])
    assert (len(packet) <= 1184, parse_packet(packet).body) == (True, body)
    assert np.linalg.norm(cue_features(body) - features[:count], axis=1).max() < 0.015


def test_sound_stays_inside_the_budget(stream):
    budget_bytes = 2 * 3 * 96 * 64 / 10
    assert max(sum(map(len, frame)) for frame in stream[:-1]) <= budget_bytes
    assert sum(map(len, joined(stream))) <= len(PAIRS) * budget_bytes
    assert sum(len(each.rows) // 64 for each in cues(joined(stream))) == 46


def test_the_longest_prompt_changing_at_every_frame_stays_under_20_kbit_a_second(int8):
    transmitter = Transmitter(ratio=4, sound=True, backend=int8)
    packets = joined(sent(transmitter, before=lambda number: transmitter.set_prompt(f"{number} " + "x" * 490)))
    kbit_per_s = 8e-3 * sum(len(packet) for packet in packets if cues([packet])) / 3
    assert 10 < kbit_per_s < 20
    assert transmitter.report()["sound"]["kbit_per_s"] == pytest.approx(kbit_per_s, rel=0.05)


def test_the_link_makes_the_sound_that_foley_does(stream, int8):
    frames, sound = heard(Receiver(sound=QUICK, backend=int8), joined(stream))
    direct = Foley(QUICK).generate([pair.left for pair in PAIRS], 10, "an engine idling")
    assert (frames, len(sound)) == (30, 3 * RATE)
    bands = [np.log10(np.square(np.abs(np.fft.rfft(each))[1:].reshape(40, -1)).sum(1)) for each in (sound, direct)]
    assert 10 * np.abs(bands[0] - bands[1]).mean() < 1.5


def test_a_receiver_without_sound_skips_it(stream, int8):
    receiver = Receiver(backend=int8)
    assert len(pushed(receiver, joined(stream))) == 30
    assert receiver.report()["packets"] == {"lost": 0, "recovered": 0, "late": 0, "rejected": 0}


def test_the_prompt_changes_in_mid_stream(int8, windows):
    transmitter = Transmitter(ratio=10, sound=True, prompt="rain", backend=int8)
    frames = sent(transmitter, before=lambda number: number == 15 and transmitter.set_prompt("a dog"))
    heard(Receiver(sound=SoundSettings(steps=1), backend=int8), joined(frames))
    (prompts,) = windows
    changed = prompts.index("a dog")
    assert prompts == ["rain"] * changed + ["a dog"] * (48 - changed)
    assert changed / 15.625 == pytest.approx(1.5, abs=0.15)


def test_a_receiver_that_joins_late_and_loses_packets_still_has_the_prompt_and_the_length(stream, int8, windows):
    packets = [packet for number, frame in enumerate(stream) for packet in frame if number >= 10 and number % 7 != 5]
    _, sound = heard(Receiver(sound=replace(QUICK, window_s=2), backend=int8), packets)
    assert len(sound) == 2 * RATE
    assert {prompt for prompts in windows for prompt in prompts} == {"an engine idling"}


def test_a_restarted_transmitter_carries_the_sound_on(stream, int8):
    again = sent(Transmitter(ratio=10, sound=True, prompt="rain", backend=int8), PAIRS[:15])
    frames, sound = heard(Receiver(sound=QUICK, backend=int8), joined(stream[:15] + again))
    assert (frames, len(sound)) == (30, 3 * RATE)
    assert rms(sound[-RATE:]) > 0.003


def test_a_leap_in_time_makes_no_years_of_sound(int8):
    pairs = [replace(pair, time_s=pair.time_s + 1e9 * (number >= 5)) for number, pair in enumerate(PAIRS[:10])]
    _, sound = heard(
        Receiver(sound=QUICK, backend=int8), joined(sent(Transmitter(ratio=10, sound=True, backend=int8), pairs))
    )
    assert len(sound) / RATE == pytest.approx(1, abs=0.01)


def test_a_stream_with_no_features_is_silent_and_says_so(int8, caplog):
    _, sound = heard(Receiver(sound=QUICK, backend=int8), joined(sent(Transmitter(ratio=10, backend=int8), PAIRS[:3])))
    assert (len(sound), sound.any()) == (0.3 * RATE, False)
    assert "Transmit with --sound" in caplog.text


def test_features_from_other_weights_are_refused(stream, int8):
    parsed = [parse_packet(packet) for packet in next(frame for frame in stream if cues(frame))]
    bodies = [replace(each.body, features_id=1) if isinstance(each.body, SoundCues) else each.body for each in parsed]
    with pytest.raises(SemlinkError, match="other sound weights"):
        pushed(Receiver(sound=True, backend=int8), frame_packets(parsed[0].header, bodies))


def test_stalled_sound_never_holds_up_live_video(int8, monkeypatch):
    release, address, frames, sounds, make = threading.Event(), queue.Queue(), [], [], Joiner.sound
    monkeypatch.setattr(Joiner, "sound", lambda *given: release.wait(60) and make(*given))
    monkeypatch.setattr("semlink.runtime.pipeline.transmit_loop._PATIENCE_S", 600)
    receiver = Receiver(sound=QUICK, backend=int8)
    shown = threading.Semaphore(4)

    def on_frame(frame):
        frames.append(frame)
        shown.release()
        if len(frames) == 30:
            assert not sounds
            release.set()

    class Unpaced(Transmitter):
        """Its 30 pairs span 6 s of capture time, and leave as fast as they are shown."""

        def code(self, pair, *others):
            assert shown.acquire(timeout=60)
            return super().code(replace(pair, time_ns=200 * pair.time_ns), *others)

    with ThreadPoolExecutor(1) as pool:
        options = {"on_listening": address.put, "on_frame": on_frame, "on_sound": sounds.append}
        running = pool.submit(receive, receiver, "udp://127.0.0.1:0", **options)
        pairs = [StereoPair(pair.left, pair.right) for pair in PAIRS]
        transmit(Unpaced(ratio=10, fps=1000, sound=True, prompt="rain", backend=int8), pairs, address.get(timeout=60))
        running.result()
    assert sum(len(sound.samples) for sound in sounds) == 6 * RATE
    assert receiver.report()["sound"]["skipped_s"] > 2
    assert rms(sounds[0].samples) > 0.003


@pytest.mark.parametrize(
    ("out", "file"), [("a.mp4", "a.mp4"), ("a.mkv", "a.mkv"), ("a.wav", "a.wav"), ("a", "a/sound.wav")]
)
def test_each_output_gets_tagged_sound_of_the_videos_length(int8, tmp_path, out, file):
    transmit(Transmitter(ratio=10, sound=True, prompt="rain", backend=int8), PAIRS[:12], tmp_path / "a.sem")
    receive(Receiver(sound=QUICK, backend=int8), tmp_path / "a.sem", tmp_path / out)
    assert len(read_audio(tmp_path / file)) / RATE == pytest.approx(1.2, abs=0.025)
    assert "generated" in tags(tmp_path / file)["comment"]


def test_a_folder_loses_the_sound_of_an_earlier_run_and_nobody_elses(int8, recording, tmp_path):
    receive(Receiver(sound=QUICK, backend=int8), recording, tmp_path / "out")
    receive(Receiver(backend=int8), recording, tmp_path / "out")
    assert not (tmp_path / "out" / "sound.wav").exists()
    (tmp_path / "out" / "sound.wav").write_text("mine")
    receive(Receiver(backend=int8), recording, tmp_path / "out")
    with pytest.raises(SemlinkError, match="did not write"):
        receive(Receiver(sound=QUICK, backend=int8), recording, tmp_path / "out")
    assert (tmp_path / "out" / "sound.wav").read_text() == "mine"
