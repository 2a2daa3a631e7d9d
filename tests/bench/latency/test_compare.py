import json

import numpy as np
import pytest
from semlink.bench.latency.compare import compare
from semlink.bench.latency.report import LinkRow, Quality, Report, Times, UdpRow, Workload, read_report
from semlink.cli.main import app
from semlink.runtime import SemlinkError
from typer.testing import CliRunner


def times(median_ms, noise=0.01, seed=0, rounds=5):
    return Times.of(
        median_ms / 1e3 * (1 + noise * np.random.default_rng(seed).standard_normal((rounds, 1))).repeat(20, 1)
    )


def report(transmitter=None, psnr_db=30.0, peer_ms=200, skipped=0, size=(640, 192)):
    quality = Quality(ratio=30, psnr_db=psnr_db, key_psnr_db=None)
    ends = {"quality": quality, "transmitter_ms": transmitter or times(20), "receiver_ms": times(40)}
    run = {"size": size, "fps": 10, "captured": 100, "skipped": skipped, "lost": 0, "pairs_per_s": 10}
    steady = ends | {"transmitter_ms": times(20), "latency_ms": times(70), "peak_memory_mb": {"receiver": 200}}
    return Report(
        backend="onnxruntime",
        precision="int8",
        weights_id="c96318be",
        workload=Workload(frames=12, size=size, ratio=30, fps=10, pictures="abc"),
        environment={"cpu": "one"},
        link=[LinkRow(coder="semlink", **ends), LinkRow(coder="x265", **ends | {"transmitter_ms": times(peer_ms)})],
        udp=[UdpRow(coder="semlink", **run, **steady)],
    )


def flagged(before, after, tolerance=0.1):
    return {each.figure: each.verdict for each in compare(before, after, tolerance) if each.verdict != "same"}


def test_times_are_trtexecs_statistics():
    found = Times.of([np.arange(1, 52) / 1e3, np.arange(52, 102) / 1e3])
    assert list(found.model_dump().values()) == [101, 1, 51, 51, 91, 96, 100, 101, [26, 76.5]]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (report(times(21.5)), {}),
        (report(peer_ms=900), {}),
        (report(times(24)), {"in memory: transmitter ms": "worse"}),
        (report(times(15)), {"in memory: transmitter ms": "better"}),
        (report(times(24, noise=0.3)), {}),
        (report(psnr_db=29.95), {}),
        (report(psnr_db=29.8), {"in memory: PSNR dB": "worse"}),
        (report(skipped=5), {"paced: dropped %": "worse"}),
    ],
)
def test_only_semlinks_changes_beyond_noise_and_tolerance_are_flagged(after, expected):
    assert flagged(report(), after) == expected


def test_noise_alone_is_seldom_flagged_and_a_real_change_nearly_always():
    empty = report().model_copy(update={"link": [], "udp": []})

    def timed(start_ms):
        return empty.model_copy(update={"startup_ms": {"transmit": start_ms}})

    def alarms(later_ms):
        pairs = ((times(20, 0.05, seed), times(later_ms, 0.05, 1000 + seed)) for seed in range(100))
        return sum(bool(flagged(timed(first), timed(second), tolerance=0)) for first, second in pairs)

    assert alarms(20) <= 4
    assert alarms(25) >= 95


def test_runs_that_do_not_compare_are_refused():
    with pytest.raises(SemlinkError, match="differ in their size"):
        flagged(report(), report(size=(320, 192)))
    with pytest.raises(SemlinkError, match="more --rounds"):
        flagged(report(), report(times(20, rounds=1)))
    with pytest.raises(SemlinkError, match="no figure in common"):
        flagged(report(), report().model_copy(update={"link": [], "udp": []}))


@pytest.mark.parametrize(
    ("after", "status", "said"),
    [
        (report(), 0, "0 worse, 0 missing"),
        (report(times(30)), 3, "1 worse"),
        (report().model_copy(update={"udp": []}), 3, "6 missing"),
        (report().model_copy(update={"environment": {"cpu": "other"}}), 0, "differ in cpu: one, then other"),
    ],
)
def test_the_command_gates(tmp_path, after, status, said):
    (tmp_path / "bench.json").write_text(report().model_dump_json())
    (tmp_path / "b.json").write_text(after.model_dump_json())
    done = CliRunner().invoke(app, ["bench", "compare", str(tmp_path), str(tmp_path / "b.json")])
    assert done.exit_code == status
    assert said in done.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_read_however_a_shell_saved_it(tmp_path, encoding):
    (tmp_path / "a.json").write_text(report().model_dump_json(indent=1), encoding, newline="\r\n")
    assert read_report(tmp_path / "a.json") == report()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a report"),
        ("[" * 100_000, "not a report"),
        ('{"frames": 3}', "not a report"),
        (report().model_dump_json()[:-40], "not a report"),
        (report().model_dump_json().replace('"psnr_db":30.0', '"psnr_db":NaN'), "not a report"),
        (json.dumps({"format": "semlink-bench", "version": 2}), "Upgrade semlink"),
    ],
    ids=range(6),
)
def test_anything_else_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(SemlinkError, match=message):
        read_report(tmp_path / "a.json")


@pytest.mark.parametrize(("count", "given"), [(9, 0), (10, 1), (20, 2), (99, 2), (100, 3)])
def test_a_percentile_needs_a_sample_beyond_it(count, given):
    found = Times.of([np.arange(count) / 1e3])
    assert [each is not None for each in (found.p90, found.p95, found.p99)] == [place < given for place in range(3)]
