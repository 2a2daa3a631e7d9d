"""ROS 2 with a real rclpy. It is a third party's build, and DDS announces itself to every network that it finds.

So it has an environment of its own, and runs in a network namespace that has nothing but loopback.
"""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from semlink.cli.main import app
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.outputs.sinks import open_sink
from support import ROOT

ROS_PYTHON = ROOT / ".venv-ros" / "bin" / "python"
# DDS talks through shared memory too.
APART = 'ip link set lo up && mount -t tmpfs none /dev/shm && exec "$@"'
ALONE = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", APART, "sh"]


@pytest.mark.long
@pytest.mark.skipif(not ROS_PYTHON.exists(), reason="needs rclpy from `make ros`")
def test_with_a_real_rclpy():
    if subprocess.run([*ALONE, "true"], capture_output=True).returncode:
        pytest.skip("needs `unshare` and `ip`, and the right to make a network namespace")
    # Our packages come first, so that NumPy is the one that they were installed with.
    ours = sysconfig.get_path("purelib")
    start = (
        f"import site, sys; sys.path.insert(0, {ours!r}); site.addsitedir({ours!r}); import pytest; exit(pytest.main())"
    )
    scenarios = Path(__file__).with_name("scenarios.py")
    ran = subprocess.run([*ALONE, ROS_PYTHON, "-c", start, "-q", scenarios], capture_output=True, text=True, cwd=ROOT)
    assert ran.returncode == 0, ran.stdout[-8000:] + ran.stderr[-2000:]


def test_without_rclpy_both_ends_say_where_it_comes_from(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(SemlinkError, match=r"source /opt/ros"):
        open_source("ros2:/camera/image")
    with pytest.raises(SemlinkError, match=r"source /opt/ros"), open_sink("ros2:/link"):
        pass


@pytest.mark.parametrize(("name", "cause"), [("ros2:/a b", "topic is like"), ("ros2:/a?size=1x1", "no setting 'size'")])
def test_a_wrong_name_is_refused_at_once(name, cause):
    with pytest.raises(SemlinkError, match=cause):
        open_source(name)


def test_the_launch_file_gives_a_command_that_semlink_takes(monkeypatch):
    """ROS's launch packages are not on PyPI, so they are doubles."""
    given = {"camera": "/stereo", "desk": "127.0.0.1", "key": __file__}
    double = SimpleNamespace(
        LaunchDescription=list,
        DeclareLaunchArgument=lambda name, **_: given[name],
        ExecuteProcess=lambda cmd, **_: list(map("".join, cmd)),
        LaunchConfiguration=given.get,
    )
    for name in ("launch", "launch.actions", "launch.substitutions"):
        monkeypatch.setitem(sys.modules, name, double)
    *_, (_, name, *arguments) = runpy.run_path(ROOT / "deploy" / "robot.launch.py")["generate_launch_description"]()
    group = typer.main.get_command(app)
    parsed = group.get_command(None, name).make_context(name, arguments).params
    assert (parsed["to"], list(parsed["ros_send"])) == ("udp://127.0.0.1:5600", ["/odom"])
