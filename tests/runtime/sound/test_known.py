import json
import shutil

import pytest
from semlink.engines.backend import open_backend
from semlink.engines.bundle.bundle import MANIFEST, SHIPPED_BUNDLE
from semlink.engines.parts.sound import SOUND
from semlink.runtime import Foley, Receiver, SoundSettings, Transmitter
from semlink.runtime.sound.text.known import KnownSounds
from semlink.runtime.sound.text.prompts import TextFeatures
from sound_support import moving_pictures
from support import pushed

QUICK = SoundSettings(steps=1, window_s=1)
PICTURES = list(moving_pictures(20))
UNKNOWN = """
a trumpet solo, a duck quacking, an owl hooting, a pig grunting, crickets chirping, a wolf howling at the moon,
applause in a theatre, a man giving a lecture, two people whispering, a choir, an electric guitar, a doorbell, a
creaking door, keys jingling, paper being torn, a zipper, a kettle boiling, a washing machine, a hair dryer, a
microwave, a printer, fireworks, a cannon firing, a sword fight, a basketball bouncing, a skateboard, a bicycle bell,
a steam locomotive, a waterfall, someone brushing their teeth, chewing crisps, a heartbeat, heavy breathing, a
mosquito, an elephant trumpeting, a snake hissing, a camera shutter, coins dropping, a busy restaurant, walking on
snow
"""


@pytest.fixture(scope="module")
def backend():
    return open_backend(part=SOUND)


def warned_of(backend, prompts):
    known = KnownSounds(backend.bundle.manifest.known_sounds, TextFeatures(backend))
    for prompt in prompts:
        known.check(prompt)
    return known.unknown


@pytest.mark.parametrize(
    "prompt", ["a piano", "a woman speaking", "footsteps", "wind", "forklift reversing beeper in a warehouse"]
)
def test_an_unknown_sound_is_warned_of_with_the_nearest_known_one(backend, caplog, prompt):
    nearest = warned_of(backend, [prompt])[prompt]
    assert nearest in backend.bundle.manifest.sounds
    assert f"The nearest sound that they know is {nearest!r}" in caplog.text


def test_a_prompt_with_nothing_to_go_by_is_told_every_sound(backend, caplog):
    assert warned_of(backend, ["犬"]) == {"犬": None}
    assert "baby cry, car horn" in caplog.text


def test_held_out_prompts_are_mostly_told_apart(backend):
    pytest.importorskip("torch")
    from semlink.bench.sound.steering import PROMPTS

    known = [prompt for prompts in PROMPTS.values() for prompt in prompts]
    unknown = " ".join(UNKNOWN.split()).split(", ")
    false, missed = warned_of(backend, known), set(unknown) - set(warned_of(backend, unknown))
    print(f"False warnings, of {len(known)}: {false}. Missed, of {len(unknown)}: {missed}.")
    assert len(false) <= 0.1 * len(known)
    assert len(missed) <= 0.2 * len(unknown)


def test_blows_and_pairs_of_known_sounds_are_not_warned_of(backend):
    blows = [f"a drumstick hitting {thing}" for thing in ("wood", "a tree", "glass", "a piano", "water")]
    assert warned_of(backend, [*blows, "drumstick", "tapping on metal", "a dog and rain"]) == {}


def test_foley_warns_once_and_never_of_a_caption(backend, caplog):
    foley = Foley(QUICK, captioner=lambda *_: "a person walking", backend=backend)
    foley.generate(PICTURES, 10, "wind")
    assert foley.report()["unknown_prompts"] == {"wind": "rain"}
    foley.generate(PICTURES[:5], 10)
    assert (foley.report()["unknown_prompts"], len(caplog.records)) == ({}, 1)


def test_a_receiver_warns_once_of_a_prompt_and_never_of_a_caption(int8, caplog):
    packets = []
    with Transmitter(ratio=10, sound=True, captioner=lambda *_: "a person walking", backend=int8) as transmitter:
        for number, picture in enumerate(PICTURES):
            transmitter.set_prompt("wind" if number >= 5 else None)
            packets += transmitter.encode(picture, picture, boxes=([], []))
        packets += transmitter.flush()
    with Receiver(sound=QUICK, backend=int8) as receiver:
        pushed(receiver, packets)
        receiver.flush()
        receiver.take_sound(finish=True)
        report = receiver.report()["sound"]
    assert (report["prompt"], report["unknown_prompts"]) == ("wind", {"wind": "rain"})
    assert caplog.text.count("These weights") == 1


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, {}),
        ({"sounds": {"piano": []}}, {"a dog": "piano"}),
        ({"sounds": {"piano": []}, "user_stages": ["unet"]}, {}),
    ],
)
def test_the_bundle_says_which_sounds_are_known(tmp_path, stated, expected):
    folder = shutil.copytree(SHIPPED_BUNDLE / SOUND.folder, tmp_path / "sound")
    manifest = json.loads((folder / MANIFEST).read_bytes())
    del manifest["sounds"]
    (folder / MANIFEST).write_text(json.dumps(manifest | stated))
    assert warned_of(open_backend(bundle=folder, part=SOUND), ["a piano", "a dog"]) == expected
