from dataclasses import replace

import numpy as np
import pytest
from semlink.engines.parts.sound import EDGE_SOUND, SOUND_PRESETS
from semlink.runtime import Box, SemlinkError, SoundSettings
from semlink.runtime.sound.text.captions import ObjectCaptioner
from semlink.runtime.sound.text.prompts import Vocabulary, fitted_prompt, word_key

PICTURE = np.zeros((300, 600, 3), np.uint8)


def caption(boxes_at):
    captioner = ObjectCaptioner()
    return [captioner(PICTURE, tenth / 10, boxes_at(tenth / 10)) for tenth in range(11)][-1]


def car(x=100.0, size=50.0, label="vehicle", score=0.88):
    return Box(x - size, 0, x + size, size, label, score)


@pytest.mark.parametrize(
    ("boxes_at", "expected"),
    [
        (lambda t: [car()], "a car standing with its engine running"),
        (lambda t: [car(size=50 + 20 * t), car(400, 20)], "two cars approaching with their engines running"),
        (lambda t: [car(size=50 - 20 * t)], "a car moving away with its engine running"),
        (lambda t: [car(100 + 80 * t)], "a car passing by with its engine running"),
        (lambda t: [car(x + 80 * t, label="person") for x in (0, 200, 400)], "several people walking"),
        (lambda t: [car(size=200, label="person")], "a person standing"),
        (lambda t: [car(score=0.5), Box(0, 0, 9, 9)], ""),
    ],
)
def test_a_caption_tells_what_is_there_and_how_it_moves(boxes_at, expected):
    assert caption(boxes_at) == expected


def test_a_caption_forgets_what_has_gone():
    captioner = ObjectCaptioner()
    captions = [captioner(PICTURE, second, [car()] if second < 1 else []) for second in range(5)]
    assert (bool(captions[0]), captions[-1]) == (True, "")


def test_words_are_found_whatever_their_case_width_or_ending():
    vocabulary = Vocabulary(np.array([-1, word_key("bark"), word_key("dog")]))
    assert vocabulary("\N{FULLWIDTH LATIN CAPITAL LETTER D}OG,barked; dog-bark 犬 dogma") == [2, 1]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [(None, ""), (" \n\t", ""), (" a\r\ndog ", "a dog"), ("a\udcffb", "a?b"), ("雨" * 9000, "雨" * 166)],
    ids=["none", "blank", "lines", "undecodable", "long"],
)
def test_any_prompt_fits_a_packet(prompt, expected):
    assert fitted_prompt(prompt, EDGE_SOUND) == expected


def test_a_long_prompt_is_cut_between_words_with_a_warning(caplog):
    assert set(fitted_prompt("helicopter " * 100, EDGE_SOUND).split()) == {"helicopter"}
    assert "cut to its first 500" in caplog.text


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("edge", {"sampler": "euler"}, "no sampler"),
        ("edge", {"guidance": "triple"}, "no guidance"),
        ("edge", {"seed": -1}, "seed"),
        ("edge", {"steps": 0}, "steps"),
        ("edge", {"weight": float("nan")}, "weight"),
        ("edge", {"window_s": 30}, "window is 1 to 8 s"),
        ("paper", {"window_s": 2}, "window is 8 s"),
        ("diff-foley", {"negative": "rain"}, "takes no text"),
        ("diff-foley", {"vocoder": "gla-grad"}, "no vocoder"),
        ("paper", {"vocoder": "mel-inverter"}, "Use griffin-lim or gla-grad"),
    ],
)
def test_settings_that_cannot_work_are_refused(preset, settings, cause):
    with pytest.raises(SemlinkError, match=cause):
        SoundSettings(**settings).completed(SOUND_PRESETS[preset])


@pytest.mark.parametrize(
    ("has_mel_inverter", "user_stages", "vocoder"),
    [(True, [], "mel-inverter"), (False, [], "griffin-lim"), (True, ["unet", "vocoder"], "gla-grad")],
)
def test_the_usual_vocoder_is_the_users_own_or_the_best_that_the_bundle_has(has_mel_inverter, user_stages, vocoder):
    preset = replace(EDGE_SOUND, has_mel_inverter=has_mel_inverter)
    assert SoundSettings().completed(preset, user_stages).vocoder == vocoder
    assert SoundSettings(vocoder="griffin-lim").completed(preset, user_stages).vocoder == "griffin-lim"


@pytest.mark.parametrize(
    ("settings", "guidance"),
    [({}, "double"), ({"video_weight": 2}, "compositional"), ({"video_weight": 2, "guidance": "double"}, "double")],
)
def test_a_video_weight_chooses_the_guidance_that_has_one(settings, guidance):
    assert SoundSettings(**settings).completed(EDGE_SOUND).guidance == guidance
