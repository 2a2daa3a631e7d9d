import json
import os
import queue
import sys
import threading

import numpy as np
import pytest
from semlink.runtime import Foley, SemlinkError, SoundSettings, Transmitter
from semlink.runtime.sound.text.model_captions import ModelCaptioner
from skimage import data


def shown(captioner, second):
    return captioner(np.full((4, 4, 3), second, np.uint8), second, ())


def test_a_busy_model_holds_no_picture_up_and_is_next_shown_the_newest():
    turns = queue.SimpleQueue()
    captioner = ModelCaptioner(lambda picture: f"{turns.get(timeout=60)} at {picture.max()}", interval_s=1)
    assert [shown(captioner, second) for second in range(5)] == [""] * 5
    turns.put("rain")
    captioner._answer.result()
    assert [shown(captioner, second) for second in (5, 6)] == ["rain at 0"] * 2
    turns.put("a dog")
    captioner._answer.result()
    assert shown(captioner, 7) == "a dog at 5"


def test_a_file_waits_for_each_caption_and_the_next_file_gets_its_own():
    captioner = ModelCaptioner(lambda picture: str(picture.max()), wait=True)
    assert [shown(captioner, second) for second in (0, 3, 4, 7, 5)] == ["0", "0", "4", "4", "5"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_the_model_runs_at_a_lower_priority():
    def niceness(picture=None):
        return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())

    assert shown(ModelCaptioner(niceness, wait=True), 0) == min(19, niceness() + 5)


def test_a_failing_model_stops_a_file_and_not_a_live_stream(caplog):
    def describe(picture):
        if picture.any():
            raise RuntimeError("out of memory")
        return "rain"

    captioner = ModelCaptioner(describe, interval_s=1)
    shown(captioner, 0)
    for second in range(1, 5):
        captioner._worker.submit(int).result()
        assert shown(captioner, second) == "rain"
    assert caplog.text.count("out of memory") == 1
    with pytest.raises(SemlinkError, match="out of memory"):
        shown(ModelCaptioner(describe, wait=True), 1)


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SemlinkError, match=r"\[captioner\]"):
        Transmitter(sound=True, captioner=tmp_path)


@pytest.mark.long
def test_a_model_with_code_of_its_own_is_refused_and_the_code_never_runs(tmp_path):
    pytest.importorskip("transformers")
    classes = {"AutoConfig": "own.Config", "AutoModelForImageTextToText": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(SemlinkError, match=r"Cannot caption with.*custom code"):
        Transmitter(sound=True, captioner=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_smolvlm_says_what_it_sees():
    with Foley(SoundSettings(steps=1), captioner="HuggingFaceTB/SmolVLM-256M-Instruct") as foley:
        foley.generate([np.ascontiguousarray(data.chelsea()[::2, ::2])] * 3, 10)
        print(report := foley.report())
    assert "cat" in report["prompts"][0].lower()
    assert report["unknown_prompts"] == {}
