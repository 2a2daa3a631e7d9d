"""Runs on aarch64, in one process, since starting one under emulation is slow. It prints what it found as JSON."""

import json
import platform
import sys
from pathlib import Path

import numpy as np
from semlink.engines.backend import open_backend
from semlink.engines.backends.tensorrt.lane import copy_into
from semlink.runtime import Box, Receiver, StereoPair, Transmitter, receive, transmit
from semlink.runtime.radio import RadioReceiver, receive_symbols


def decoded(stream, backend, key):
    """Each frame's views, as one array."""
    frames = []
    if stream.suffix == ".sem":
        receive(
            Receiver(backend=backend), stream, key_file=key if "sealed" in stream.name else None, on_frame=frames.append
        )
    else:
        receive_symbols(RadioReceiver(backend=backend), stream, on_frame=frames.append)
    return np.array([[frame.left, frame.right] for frame in frames])


def send(views, coding, backend, out):
    transmitter = Transmitter(ratio=20, coding=coding, regions=[Box(30, 20, 70, 50)], backend=backend)
    transmit(transmitter, [StereoPair(*pair, number / 10) for number, pair in enumerate(views)], out)


def main(folder, *streams):
    int8, fp32 = (open_backend("onnxruntime", precision=precision) for precision in ("int8", "fp32"))
    for coding in ("independent", "predicted"):
        send(np.load(folder / "views.npy"), coding, int8, folder / f"aarch64-{coding}.sem")
    for stream in streams:
        np.save(folder / f"{stream.name}.npy", decoded(stream, fp32, folder / "key"))
    values, halves, back = np.float32([[1 / 3, -2049.5, 7]]), np.empty((1, 3), np.float16), np.empty((1, 3), np.float32)
    copy_into(halves, values)
    copy_into(back, halves)
    print(json.dumps({"machine": platform.machine(), "numpy": np.__version__, "halves": back[0].tolist()}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
