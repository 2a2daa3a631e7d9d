"""ros2 launch deploy/robot.launch.py desk:=HOST key:=link.key"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess
from launch.substitutions import LaunchConfiguration


def generate_launch_description() -> LaunchDescription:
    views = [["ros2:", LaunchConfiguration("camera"), f"/{side}/image_raw"] for side in ("left", "right")]
    link = ["--to", ["udp://", LaunchConfiguration("desk"), ":5600"], "--key-file", LaunchConfiguration("key")]
    topics = ["--ros-send", "/odom", "--ros-receive", "/cmd_vel"]
    return LaunchDescription(
        [
            DeclareLaunchArgument("desk", description="The receiver's host"),
            DeclareLaunchArgument("key", description="A file from semlink keygen"),
            DeclareLaunchArgument("camera", default_value="/stereo"),
            # It ends if the camera's node is not up within 10 s, and is then started again.
            ExecuteProcess(
                cmd=["semlink", "transmit", *views, "--bitrate", "1M", *link, *topics],
                output="screen",
                respawn=True,
                respawn_delay=2.0,
            ),
        ]
    )
