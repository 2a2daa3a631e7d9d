"""The commands of the deployment guide and of the files in deploy/, on the doubles of a GPU and of its cameras."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml
from semlink.cli.main import app
from semlink.engines.backends.tensorrt import backend, builder, machine
from semlink.engines.build import building
from semlink.runtime import Transmitter, transmit
from support import ROOT, semlink_here, stereo_pairs

GUIDE = (ROOT / "docs" / "deployment.md").read_text()
JETSON, SERVER = re.findall(r"\n## The (?:Jetson|server)\n(.*?)(?=\n## )", GUIDE, re.DOTALL)
DEPLOY = ROOT / "deploy"
UNIT = (DEPLOY / "semlink-transmit.service").read_text()
LAUNCHER = shutil.which("gst-launch-1.0")
CAMERA = "s/nvarguscamerasrc sensor-id=./videotestsrc is-live=true/; s/(memory:NVMM)//; s/nvvidconv/videoconvert/"
CALIBRATION = "P2: 700 0 640 0 0 700 360 0 0 0 1 0\nP3: 700 0 640 -350 0 700 360 0 0 0 1 0\n"


def commands(section):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    return [words for line in blocks.replace("\\\n", "").splitlines() if (words := shlex.split(line))]


def values(words, option):
    return [words[place + 1] for place, word in enumerate(words) if word == option]


class Machine:
    """Its files lie under `root`, and its link is a recording, so that nothing leaves this one."""

    def __init__(self, root):
        self.root, self.reports = root, {}
        (root / "etc").mkdir()
        (root / "stereo.yaml").write_text(CALIBRATION)
        (keygen,) = commands(GUIDE.partition("\n## ")[0])
        app(keygen[1:], standalone_mode=False)

    def follow(self, section):
        for path, text in re.findall(r"sudo tee /(\S+) <<EOF\n(.*?)EOF", section, re.DOTALL):
            (self.root / path).write_text(re.sub(r'"/dev/video.*"', "csi://2", text))  # No double stands for V4L2.
        for words in commands(section):
            if words[0] == "semlink":
                self.semlink(words[1:], {"/": self.root})
            elif words[:2] == ["docker", "build"]:
                self.image = (ROOT / values(words, "-f")[0]).read_text()
            elif words[:2] == ["docker", "run"]:
                self.run_container(words)
            elif words[:2] == ["sudo", "install"]:
                shutil.copy(words[-2], self.root / words[-1].lstrip("/"))
            elif words[:3] == ["sudo", "systemctl", "enable"]:
                self.start_unit(dict(re.findall(r"^([A-Z]+)=(.*)", section, re.MULTILINE)))
            elif words[0] == "mkdir":
                Path(words[-1]).mkdir()

    def run_container(self, words):
        mounts = dict(each.split(":")[1::-1] for each in values(words, "-v"))
        assert mounts[re.search(r"XDG_CACHE_HOME=(\S+)", self.image)[1]] == "semlink"
        assert 'ENTRYPOINT ["semlink"]' in self.image
        assert ("/tmp/argus_socket" in mounts) == ("csi://0" in words)
        folders = {inside: Path(outside.replace("$PWD", str(self.root))) for inside, outside in mounts.items()}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine, "_DEVICE_MODEL", self.root / "hidden")
            self.semlink(words[words.index("semlink") + 1 :], folders)

    def start_unit(self, settings):
        (self.root / "credentials").mkdir()
        name, source = re.search(r"^LoadCredential=(\w+):/(.*)", UNIT, re.MULTILINE).groups()
        shutil.copy(self.root / source, self.root / "credentials" / name)
        settings |= {"CREDENTIALS_DIRECTORY": "/credentials"}
        for line in re.findall(r"^ExecStart\w*=/opt/semlink/bin/semlink (.*)", UNIT, re.MULTILINE):
            self.semlink(re.sub(r"\$\{?(\w+)\}?", lambda found: settings[found[1]], line).split(), {"/": self.root})

    def semlink(self, words, folders):
        def local(word):
            if word.startswith("udp://"):
                return self.root / "link.sem"
            if not word.startswith("/"):
                return word
            (inside,) = (each for each in folders if Path(word).is_relative_to(each))
            return folders[inside] / Path(word).relative_to(inside)

        ending = ["--frames", 2, "--overwrite"] if words[0] in ("transmit", "receive") else []
        self.reports.setdefault(words[0], []).append(semlink_here(*map(local, words), *ending))

    def used(self, command):
        return [(report["backend"], report["frames"]) for report in self.reports[command]]


@pytest.fixture
def computer(gpu, tmp_path, monkeypatch, caplog):
    def build_here(job, graph, name):
        Path("graph.onnx").write_bytes(graph)
        builder._build(job)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backend, "run_job", build_here)
    monkeypatch.setattr(building._Request, "run_ms", lambda request, runner: 1.0)
    yield Machine(tmp_path)
    assert not [record for record in caplog.get_records("call") if "No engine" in record.message]


@pytest.mark.long
@pytest.mark.skipif(not LAUNCHER, reason="needs gst-launch-1.0, with the base and good plugins")
def test_a_jetson_sends_its_cameras_by_hand_as_a_service_and_in_a_container(computer, gpu, tmp_path, monkeypatch):
    gpu.is_integrated, gpu.name = True, "Orin"
    (tmp_path / "gst-launch-1.0").write_text(f'#!/bin/sh\nexec {LAUNCHER} $(echo "$@" | sed "{CAMERA}")\n')
    (tmp_path / "gst-launch-1.0").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    computer.follow(JETSON)
    assert computer.used("transmit") == [("tensorrt", 2), ("tensorrt", 4), ("tensorrt", 2)]
    assert list(computer.reports["transmit"][1]["cameras"]) == ["front", "rear"]
    assert [report["packed"] for report in computer.reports["build"]] == [None] * 3
    assert computer.reports["verify"][0]["passed"]


@pytest.mark.long
def test_a_server_receives_by_hand_and_in_a_container(computer, tmp_path, int8):
    transmit(Transmitter(bitrate="1M", backend=int8), stereo_pairs(2, 640, 360), "link.sem", key_file="link.key")
    computer.follow(SERVER)
    assert computer.used("receive") == [("tensorrt", 2)] * 2
    assert computer.reports["verify"][0]["passed"]
    assert all(path.stat().st_size for path in (tmp_path / "received.mkv", tmp_path / "out" / "received.mkv"))


def test_the_unit_reaches_the_camera_daemon_and_systemd_accepts_it(tmp_path):
    assert "BindPaths=-/tmp/argus_socket\n" in UNIT
    assert "nvargus-daemon.service" in re.search(r"^After=(.*)", UNIT, re.MULTILINE)[1]
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    (unit := tmp_path / "semlink-transmit.service").write_text(UNIT.replace("/opt/semlink/bin/semlink", "/bin/true"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "semlink" in line]) == (0, [])


def test_every_extra_that_is_named_exists():
    texts = "".join([GUIDE, *(path.read_text() for path in DEPLOY.iterdir() if path.is_file())])
    named = re.findall(r"(?:(?:'\.|/src)\[|EXTRAS(?:=|: ))([a-z][\w,-]*)", texts)
    extras = set(",".join(named).split(","))
    assert {"jetson", "gpu", "triton"} <= extras
    assert extras <= set(re.findall(r"^([\w-]+) = \[", (ROOT / "pyproject.toml").read_text(), re.MULTILINE))


def test_the_manual_lists_every_extra():
    extras = (ROOT / "pyproject.toml").read_text().partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    table = (ROOT / "docs" / "getting-started.md").read_text().partition("## Extras")[2]
    listed = re.findall(r"`([\w-]+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert sorted(listed) == sorted(re.findall(r"^([\w-]+) = \[", extras, re.MULTILINE))


def test_the_commands_of_compose_are_understood():
    services, group = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"], typer.main.get_command(app)
    build, serve = (
        group.commands[command].make_context(command, arguments).params
        for command, *arguments in (services[name]["command"].split() for name in ("models", "receiver"))
    )
    assert set(build["part"]) == {"link", "predicted"}
    assert str(build["out"]) in services["triton"]["command"].split()
    assert serve["backend"].startswith("triton://triton:")
