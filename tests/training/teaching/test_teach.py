import cv2
import numpy as np
import PIL.Image
import pytest
from semlink.common.errors import SemlinkError
from semlink.common.progress import listening
from semlink.runtime import Receiver, Transmitter
from semlink.training import loop
from semlink.training.data import photograph
from semlink.training.detector.labels import UNSURE
from semlink.training.teaching import teach as teaching
from semlink.training.teaching.frames import labelled_frames, varied_frames
from semlink.training.teaching.words import WordTeacher, labels_from, sure_scores
from support import refusal


def scene(x, y):
    """A striped disc on gravel, and its box."""
    image = cv2.resize(photograph("gravel"), (320, 240))
    for radius, colour in ((40, (250, 120, 0)), (28, (255, 255, 255)), (16, (250, 120, 0))):
        cv2.circle(image, (x, y), radius, colour, -1)
    return image, (x - 40, y - 40, x + 40, y + 40)


@pytest.fixture
def footage(tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    (tmp_path / "classes.txt").write_text("buoy\n")
    for number, (x, y) in enumerate(np.random.default_rng(0).integers(50, (270, 190), (10, 2)).tolist()):
        PIL.Image.fromarray(scene(x, y)[0]).save(tmp_path / "images" / f"{number}.png")
        (tmp_path / "labels" / f"{number}.txt").write_text(f"0 {x / 320} {y / 240} 0.25 0.333")
    return tmp_path / "images"


def test_frames_are_chosen_for_variety_and_repeats_count_once(tmp_path):
    for number, grey in enumerate([10] * 30 + [120] + [11] * 5 + [240]):
        PIL.Image.new("RGB", (64, 64), (grey,) * 3).save(tmp_path / f"{number:03}.png")
    assert [each[0, 0, 0] for each in varied_frames([tmp_path], 10)] == [10, 120, 11, 240]


def test_a_videos_labels_go_by_frame_number(tmp_path):
    video = tmp_path / "a.gif"
    frames = [PIL.Image.new("RGB", (64, 64), (40 * number,) * 3) for number in range(5)]
    frames[0].save(video, save_all=True, append_images=frames[1:], duration=100)
    (labels := tmp_path / "labels").mkdir()
    (labels / "obj.names").write_text("buoy")
    (labels / "frame_000003.txt").write_text("0 0.5 0.5 0.2 0.2")
    (example,) = labelled_frames([video], labels, mono=True)
    assert (example.picture[0, 0, 0], len(example.boxes)) == (120, 1)
    (labels / "frame_000005.txt").touch()
    with pytest.raises(SemlinkError, match="labels frame 5"):
        labelled_frames([video], labels, mono=True)


def test_each_word_gets_its_own_threshold_and_an_object_one_box():
    rows = [
        (0.1, 0.1, 0.4, 0.4, 0.6, 0.01),
        (0.11, 0.1, 0.41, 0.4, 0.5, 0.01),
        (0.2, 0.2, 0.3, 0.3, 0.4, 0.0),
        (0.0, 0.0, 0.6, 0.6, 0.4, 0.0),
        (0.6, 0.6, 0.8, 0.8, 0.14, 0.12),
        (0.6, 0.1, 0.8, 0.3, 0.2, 0.0),
        (0.1, 0.6, 0.3, 0.8, 0.05, 0.01),
    ]
    candidates = np.array(rows, np.float32)
    sure = sure_scores(["goat", "barrel"], [candidates], None)
    assert sure == pytest.approx({"goat": 0.3, "barrel": 0.1})
    assert sorted(box.name for box in labels_from(candidates, sure)) == ["barrel", "goat", UNSURE]
    with pytest.raises(SemlinkError, match="found no 'barrel'"):
        sure_scores(["goat", "barrel"], [candidates[:3]], None)


def test_a_lesson_that_cannot_work_is_refused_before_any_work(footage, tmp_path):
    command, labels = ("teach", footage, "--out", tmp_path / "out"), ("--labels", tmp_path / "labels")
    assert "--find" in refusal(*command)
    assert "with no comma" in refusal(*command, "--find", "buoy, boat")
    assert "No box is labelled 'boat'. The labels are: buoy." in refusal(*command, *labels, "--find", "boat")
    (tmp_path / "out" / "detector").mkdir(parents=True)
    assert "`teach` did not make" in refusal(*command, *labels)


@pytest.mark.long
def test_a_stopped_lesson_resumes_and_its_detector_serves_a_transmitter(footage, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(teaching, "seconds_a_step", lambda model, phase: 1.0)
    lesson, out, steps = teaching.Lesson([footage], labels=tmp_path / "labels", minutes=1), tmp_path / "out", []

    def stop_once(work, done, total):
        if work == "Learning":
            steps.append(done)
            if len(steps) == 5:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listening(stop_once):
        teaching.teach(lesson, out)
    monkeypatch.delattr(teaching, "seconds_a_step")
    with listening(stop_once):
        result = teaching.teach(lesson, out)
    assert steps == list(range(1, 61))
    assert (result["precision"], result["frames"], result["unseen"]["images"]) == ("int8", 8, 2)
    assert result["unseen"]["covered"]["buoy"] > 0.8
    assert sorted(path.name for path in out.iterdir()) == ["detector", "detector.safetensors", "sheet.jpg"]
    (image, corners), receiver = scene(200, 100), Receiver()
    packets = Transmitter(detector=out, mono=True).encode(image, image)
    (frame,) = [frame for packet in packets for frame in receiver.push(packet)]
    assert frame.boxes[0][0].label == "buoy"
    assert frame.boxes[0][0].corners == pytest.approx(corners, abs=16)


@pytest.mark.slow
def test_the_teacher_finds_a_cat_and_no_forklift(tmp_path):
    words = ["cat", "forklift"]
    teacher = WordTeacher(words, teaching.TEACHER, loop.training_device("cpu"), tmp_path)
    candidates = teacher.candidates([photograph("chelsea")])
    with pytest.raises(SemlinkError, match=r"found no 'forklift' \(it scores 0.0\d\d\) in"):
        sure_scores(words, candidates, None)
