import itertools
import json
import os
import time
from unittest.mock import Mock

import numpy as np
import PIL.Image
import pytest
from doubles.device import COPY_MS_PER_BYTE, KERNEL_MS
from doubles.simulation import simulated_gpu
from semlink.bench.clips import Clip
from semlink.bench.latency import plan, trace
from semlink.bench.latency.coders import LinkCoder, VideoCoder, chosen_peers
from semlink.bench.latency.plan import Plan, resized
from semlink.bench.latency.report import read_report
from semlink.bench.latency.stages import inputs_for, measure_stages, peak_gmacs_per_s
from semlink.bench.latency.udp import over_udp
from semlink.bench.rate import Rate
from semlink.engines.backend import backend_for
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE, Bundle, open_parts
from semlink.engines.parts.radio import RADIO
from semlink.runtime import Box, SemlinkError
from support import semlink_here, stereo_pairs, write_folder

SUBJECT = LinkCoder("semlink", "onnxruntime", None, "auto", 30)
BRIEF = ("--rounds", 2, "--warm-up", 1, "--seconds", 0.3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    source = write_folder(folder / "clip", stereo_pairs(3))
    options = ("--only", "Stages,link", "--only", "udp", "--part", "link", "--ratio", 15, "--size", "161x97")
    # Precisions may disagree on a doubtful box, which would move the bits.
    options += ("--detector", "none")
    printed = semlink_here(
        "bench", source, "--out", folder, "--peer", "onnxruntime-fp32", "--peer", "x265", *options, *BRIEF
    )
    assert json.loads((folder / "bench.json").read_text()) == printed
    return read_report(folder), folder


def test_every_stage_has_its_times_its_share_of_the_peak_and_its_error(run):
    report, folder = run
    assert [row.stage for row in report.stages] == list(open_parts()["link"].stages())
    for row in report.stages:
        rate = 1e3 * row.gmacs / row.call_ms.p50
        assert row.share_of_peak == pytest.approx(rate / report.peak_gmacs_per_s[row.precision], abs=1e-3)
        assert row.reference_error <= 1
    assert PIL.Image.open(folder / "bench.png").format == "PNG"


def test_peers_get_the_same_frames_and_bytes_and_show_their_quality(run):
    ours, plain, x265 = run[0].link
    assert (ours.transmitter_ms.count, len(ours.transmitter_ms.rounds)) == (6, 2)
    assert 0 < ours.networks_ms["receiver"].p50 < ours.receiver_ms.p50
    assert plain.quality.psnr_db == pytest.approx(ours.quality.psnr_db, abs=0.3)
    assert x265.quality.ratio == pytest.approx(ours.quality.ratio, rel=0.05)
    assert (x265.is_per_frame, x265.transmitter_ms.count) == (False, 2)


def test_over_udp_the_pictures_are_the_same_and_latency_holds_both_ends(run):
    report, _ = run
    assert [row.fps for row in report.udp] == [10, None]
    for row in report.udp:
        assert row.lost == 0
        assert row.quality.psnr_db == pytest.approx(report.link[0].quality.psnr_db, abs=1)
        assert row.latency_ms.mean > row.transmitter_ms.mean + row.receiver_ms.mean
        assert sum(row.steps_ms.values()) == pytest.approx(row.latency_ms.mean, abs=0.05)
        assert min(row.steps_ms["analysis"], row.steps_ms["fusion"], *row.cpu_ms.values()) > 0


def test_the_trace_nests_each_stage_in_its_end_and_each_end_in_its_frame(run):
    events = json.loads((run[1] / "trace.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    paced = [event for event in events if names[event["pid"]].startswith("semlink at 10")]

    def first(name):
        event = next(event for event in paced if event["name"] == name)
        return event["ts"], event["ts"] + event["dur"]

    captured, output = (next(event["ts"] for event in paced if event["ph"] == phase) for phase in "be")
    encode, rebuild = first("encode"), first("rebuild")
    order = [captured, encode[0], *first("analysis"), encode[1], rebuild[0], *first("fusion"), rebuild[1], output]
    assert order == sorted(order)


def test_pairs_that_the_budget_skips_hold_nothing_up():
    coder, schedule = LinkCoder(rate=Rate(bitrate=20e3), detector="none"), plan.Schedule(30, 1, 8, 1)
    row, _ = over_udp(coder, Clip(stereo_pairs(3), 30, None), schedule, 1)
    assert 0 < row.skipped < row.captured
    assert {"shrink", "x264", "decode"} < row.steps_ms.keys()


@pytest.mark.parametrize(("error", "is_noted"), [(SemlinkError("No luck."), True), (MemoryError("No luck."), False)])
def test_a_failure_loses_no_other_measurement(source, tmp_path, monkeypatch, error, is_noted):
    monkeypatch.setattr("semlink.bench.latency.run.measure_startup", Mock(side_effect=error))
    options = "--only", "link,startup", "--peer", "x264", "--mono", "--detector", "none", "--bitrate", "200k"
    with pytest.raises(type(error), match="No luck"):
        semlink_here("bench", source / "left", "--out", tmp_path / "out", *options, *BRIEF)
    report = read_report(tmp_path / "out")
    assert (report.workload.views, report.failures) == (1, {"startup": "No luck."} if is_noted else {})
    assert [row.quality.psnr_db > 25 for row in report.link] == [True, True]
    assert "detector" not in report.link[0].stages_ms


def test_a_video_codec_crosses_udp_too():
    clip = Clip(stereo_pairs(3), 30, None)
    row, _ = over_udp(VideoCoder("x264-ultrafast", 10), clip, plan.Schedule(30, 3, 2, 0.2), 2)
    assert (row.captured, row.lost) == (6, 0)
    assert row.quality.psnr_db > 35


@pytest.mark.long
@pytest.mark.parametrize("coding", ["independent", "predicted"])
def test_start_up_is_timed_on_the_real_commands(source, tmp_path, coding):
    result = semlink_here("bench", source, "--only", "startup", "--coding", coding, "--rounds", 1, "--out", tmp_path)
    assert {name: times["count"] for name, times in result["startup_ms"].items()} == {"transmit": 1, "receive": 1}


@pytest.mark.slow
def test_the_default_run_has_every_section_and_peer(tmp_path):
    result = semlink_here("bench", "--size", "160x96", "--frames", 2, "--peer", "all", "--out", tmp_path, *BRIEF)
    assert len(result["link"]) + len(result["absent_peers"]) == 12
    assert [row["size"][0] for row in result["scaling"]] == [640, 1242, 1280, 1920]
    assert result["link"][-1]["quality"]["untrained"]


def test_a_busy_reader_gets_the_newest_pair_with_its_scheduled_time(monkeypatch):
    now_s = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])
    monkeypatch.setattr(time, "sleep", lambda wait_s: now_s.__setitem__(0, now_s[0] + wait_s))
    due_s, work_s = {}, itertools.chain([0.0, 0.01, 0.35], itertools.repeat(0.01))
    for _ in plan.play(np.zeros((3, 2, 1)), plan.Schedule(10, 1, 1, 0.7), lambda most: None, due_s):
        now_s[0] += next(work_s)
    assert list(due_s) == [0, 1, 2, 5, 6, 7]
    assert list(due_s.values())[1:] == pytest.approx([100, 100.1, 100.4, 100.5, 100.6])


def test_the_stages_of_every_part_run_on_inputs_made_from_their_declarations():
    for bundle in open_parts().values():
        backend = backend_for(bundle)
        for stage in bundle.stages().values():
            outputs = backend.load(stage)(inputs_for(backend, stage, (200, 120)))
            assert all(np.isfinite(output).all() for output in outputs.values())


@pytest.mark.parametrize("seam", ["cuda-bindings", "pycuda"])
def test_on_a_gpu_events_tell_copies_from_compute(tmp_path, seam):
    with simulated_gpu(tmp_path, seam):
        bundle = Bundle.open(None, RADIO)
        bundle.manifest.sides = ["transmitter"]
        backend = backend_for(bundle, "tensorrt", "fp32")
        (row,) = measure_stages({"radio": backend}, (64, 64), lambda precision: 100.0, Plan(rounds=1, warm_up=1))
    tensor_ms = 2 * 8 * 8 * 64 * 4 * COPY_MS_PER_BYTE
    medians = [row.gpu_ms[name].p50 for name in ("upload", "compute", "download")]
    assert medians == pytest.approx([2 * tensor_ms, KERNEL_MS, tensor_ms], abs=1e-4)
    assert row.gpu_ms["enqueue"].count == row.call_ms.count
    assert row.share_of_peak == pytest.approx(1e3 * row.gmacs / KERNEL_MS / 100, abs=1e-4)


@pytest.mark.slow
def test_a_gpus_peak_is_measured_on_an_engine_of_its_own(gpu):
    backend = backend_for(open_parts()["link"], "tensorrt")
    assert peak_gmacs_per_s(backend, "int8") == pytest.approx(8 * 9 * 256**2 * 128**2 / KERNEL_MS / 1e6, abs=0.1)


def test_a_jetsons_rails_clocks_and_temperatures_are_read_in_their_units(tmp_path):
    files = {
        "class/hwmon/hwmon1": {"name": "ina3221", "in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1400},
        "class/hwmon/hwmon1/.": {"in4_input": 200, "curr4_input": 2000, "in7_label": "sum of shunt voltages"},
        "class/devfreq/17000000.gpu": {"cur_freq": 624750000},
        "devices/system/cpu/cpufreq/policy4": {"scaling_cur_freq": 1510400},
        "class/thermal/thermal_zone1": {"type": "gpu-thermal", "temp": 48500},
        "class/thermal/thermal_zone2": {"type": "cv0-thermal", "temp": ""},
    }
    for folder, contents in files.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, value in contents.items():
            (tmp_path / folder / name).write_text(f"{value}\n")
    with trace.sampled(trace.find_sensors(tmp_path)) as series:
        pass
    means = {name: reading.mean for name, reading in trace.readings(series, 0, time.perf_counter()).items()}
    assert means == {"VDD_IN W": 7, "17000000.gpu MHz": 624.75, "CPU 4 MHz": 1510.4, "gpu-thermal °C": 48.5}


def test_a_peer_that_cannot_run_is_listed_or_if_asked_for_refused(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    peers, absent = chosen_peers(SUBJECT, ["usual", str(SHIPPED_BUNDLE)])
    assert "C++ compiler" in absent["torch-compile"]
    assert {"svt-av1", f"bundle {SHIPPED_BUNDLE}"} < {peer.name for peer in peers}
    with pytest.raises(SemlinkError, match="torch-compile cannot run here"):
        chosen_peers(SUBJECT, ["Torch-Compile"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's encoder may raise its own priority")
def test_opening_a_peer_leaves_the_scheduling_as_it_was():
    chosen_peers(SUBJECT, ["svt-av1"])
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


def test_labels_are_scaled_with_their_views():
    clip = resized(Clip(stereo_pairs(1), 10, [[Box(16, 24, 80, 48, "vehicle")]]), (320, 64))
    assert clip.pairs[0].right.shape == (64, 320, 3)
    assert clip.vehicles[0][0].corners == pytest.approx((32, 16, 160, 32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--only", "everything"), "no section 'everything'"),
        (("--peer", "vp9"), "no peer 'vp9'"),
        (("--seconds", "nan"), "--seconds must be"),
        (("--fps", 0), "frame rate must be"),
        (("--ratio", 1), "ratio must be"),
        (("--frames", 0), "takes 1 to 300"),
        (("--out", "run.json"), "takes a folder"),
        (("--part", "sound", "--only", "udp"), "Only the section `stages`"),
    ],
)
def test_bad_options_are_refused_before_anything_is_timed(source, tmp_path, options, message):
    with pytest.raises(SemlinkError, match=message):
        semlink_here("bench", source, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()
