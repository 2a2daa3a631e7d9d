"""A program that passes the coded video on its standard input to an RTSP server or a UDP port.

It is a process of its own because PyAV holds Python's lock while it connects, which would stall the link. It imports
nothing of semlink's, so that it starts at once. Its address comes by the environment, which other users cannot read.
"""

import os
import sys

import av

ADDRESS_VARIABLE = "SEMLINK_PUBLISH_TO"
TIMEOUT_US = "5000000"
_FORMATS = {
    "rtsp": ("rtsp", {"rtsp_transport": "tcp", "timeout": TIMEOUT_US}),
    # With its length in its header, a picture can be shown without waiting for the next.
    "udp": ("mpegts", {"flush_packets": "1", "omit_video_pes_length": "0"}),
}


def publish(address: str) -> None:
    muxer, options = _FORMATS[address.partition(":")[0]]
    with (
        av.open("pipe:0", "r", "nut", {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}) as source,
        av.open(address, "w", muxer, container_options=options) as destination,
    ):
        copy = destination.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = copy
                destination.mux(packet)


if __name__ == "__main__":
    try:
        publish(os.environ[ADDRESS_VARIABLE])
    except av.FFmpegError as error:
        sys.exit(error.strerror)
