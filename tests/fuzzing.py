"""A seeded fuzzer for all that a receiver does with bytes: control messages, packets, parity and the entropy decoder.

`python tests/fuzzing.py ROUNDS [SEED]` compiles the C files with AddressSanitizer and UndefinedBehaviorSanitizer, and
runs against that. Mutated packets get a good checksum again, so that they reach the code behind it.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE, Bundle
from semlink.engines.parts.link import ENTROPY_TABLES
from semlink.runtime import Box, Calibration
from semlink.runtime.codec.independent import entropy
from semlink.runtime.codec.independent.entropy import EntropyTables
from semlink.runtime.support import c_calls as compiled
from semlink.runtime.values.grid import BANDS, LATENTS, grid_shape
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.feedback.control import Answer, Parcel, Piece, Report, Request, Wants, control_bytes
from semlink.runtime.wire.halves import Halver
from semlink.runtime.wire.inbound import Inbound
from semlink.runtime.wire.outbound import Outbound
from semlink.runtime.wire.packets import (
    PREDICTED,
    End,
    FrameHeader,
    FrameIds,
    KeyAreas,
    Patch,
    Slices,
    SoundCues,
    Tile,
    frame_packets,
)
from semlink.runtime.wire.parity import Protection, protected_packets
from semlink.runtime.wire.repair.spans import SpanProtector

_SOURCES = sorted(Path(__file__).parents[1].glob("runtime/**/*.c"))
_SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_WEIGHTS, _TOKEN = 7, bytes(8)
_EDGES = [0, 1, 0x7F, 0x80, 0xFF]


def sanitizer_runtime():
    """The library that must be loaded before Python, or None if the compiler has none."""
    found = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    return found if Path(found).is_absolute() else None


def sanitized_run(rounds, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "compiled.so"
        subprocess.run(
            ["cc", "-O0", "-g", "-std=c11", "-shared", "-fPIC", *_SANITIZERS, *_SOURCES, "-o", library], check=True
        )
        # The sanitizer looks up C++'s `throw` as it starts, and some builds of ONNX Runtime throw while they load.
        preloaded = f"{sanitizer_runtime()} libstdc++.so.6"
        environment = {"LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
        command = [sys.executable, __file__, str(rounds), str(seed), library]
        return subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def mutated(data, draw):
    body = bytearray(data[:-4])
    for _ in range(draw.choice([1, 1, 2, 8])):
        # Most fields stand near the start.
        place = draw.randrange(min(len(body), draw.choice([56, 1200])) or 1)
        edit = draw.randrange(8)
        if edit == 0:
            del body[place:]
        elif edit == 1:
            body[place:] = draw.choice([draw.randbytes(999), b"\xff" * 999])[: draw.randrange(999)]
        else:
            body[place : place + 1] = [draw.choice([*_EDGES, draw.randrange(256), draw.randrange(17)])]
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


def real_frame(tables, number, draw):
    """Every type of packet, about a picture of noise that may reach the coder's largest values."""
    header = FrameHeader(1, _WEIGHTS, number, 0, draw.randint(64, 130), draw.randint(64, 100))
    grid, noise = (2, *grid_shape(header.width, header.height)), np.random.default_rng(draw.getrandbits(32))
    latents = noise.laplace(size=(*grid, LATENTS)).astype(np.float32) * np.float32(draw.choice([1, 20, 1e5]))
    thresholds = np.full((*grid, BANDS), draw.choice([0.5, 3]), np.float32)
    steps = draw.choice([16, 400, 65535]), draw.choice([16, 400, 65535])
    patches = entropy.encode_patches(tables, latents, thresholds, noise.random(grid) < 0.02, steps)[:12]
    if draw.random() < 0.3:
        side, count = draw.randint(1, 16), draw.randrange(latents[..., 0].size // 2)
        patches = [Patch(*steps, side, draw.randint(0, count), count, draw.randbytes(draw.randrange(1000)))]
    others = [
        KeyAreas(((0, Box(1, 2, 30, 40)),)),
        Calibration(np.eye(3, 4), np.eye(3, 4)),
        FrameIds(("left", "right")),
        SoundCues(1, 0, 0, "rain", 4, bytes(8)),
        Tile(0, 0, 0, 0, 2, 0, bytes(6)),
    ]
    packets = protected_packets(header, others, patches, Protection(2, 3))
    return packets + frame_packets(header, [End()]) * (draw.random() < 0.05)


def spanned_frames(draw):
    protector, bodies = SpanProtector(), [Slices(2, 1, False, ((0, 1, draw.randbytes(99)),))] * 3
    headers = [FrameHeader(1, _WEIGHTS, number, 10**6 * number, 64, 64, PREDICTED, "rear") for number in range(2, 5)]
    return [packet for header in headers for packet in protector.packets(header, bodies, 0.5, 1e6, 0)]


def parcels(number, draw):
    """One for each end, with every form of piece."""
    pieces = (
        Piece(0, number, 0, 0, "semlink.settings", b"{}"),
        Piece(5, number, 0, 0, "speed", b"1"),
        Piece(19, number, number, 0, "", bytes(99)),
        Piece(11, number, 0, 0, "", b"\2"),
    )
    return [mutated(control_bytes(Parcel(_TOKEN, 0, _TOKEN, tuple(draw.sample(pieces, 4)))), draw) for _ in range(2)]


def fuzz(rounds, seed=0):
    """Nothing may raise. Return counts of what was reached."""
    tables = EntropyTables.from_arrays(Bundle.open(SHIPPED_BUNDLE).arrays(ENTROPY_TABLES))
    draw, reached, halver = random.Random(seed), Counter(), Halver()
    halver.is_needed = True
    for done in range(rounds):
        if done % 100 == 99:
            print(f"Round {done + 1} of {rounds}", file=sys.stderr)
        inbound, outbound, assembler, frames = Inbound(bytes(12)), Outbound(bytes(12)), Assembler([_WEIGHTS]), []
        inbound.wants, assembler.round_trip_s = assembler.wants, draw.choice([None, 0.01])
        packets = [packet for number in range(2) for packet in real_frame(tables, number, draw)] + spanned_frames(draw)
        for place, packet in enumerate(packets):
            now_s = place / 100
            outbound.queue([packet], now_s)
            outbound.datagrams(now_s)
            answer = control_bytes(Answer(_TOKEN, 1, now_s, now_s, now_s, 0, _TOKEN, 1e6, 0.1, ((1, 0),)))
            for datagram in draw.sample(
                [packet, mutated(packet, draw), mutated(packet, draw), mutated(answer, draw)], 3
            ):
                for passed in inbound.push(datagram, 0, now_s):
                    frames += assembler.push(passed, now_s)
            report = control_bytes(Report(_TOKEN, 1, place, now_s, True, ((packet[-4:], now_s),)))
            outbound.push(mutated(report, draw), now_s, now_s)
            request = control_bytes(Request(_TOKEN, 1, now_s, packet[-4:], Wants(0, True, ((0, 0, 9), (1, 2, 3)))))
            outbound.push(mutated(request, draw), now_s, now_s)
            for end, parcel in zip((outbound, inbound), parcels(place, draw), strict=True):
                end.messages.meet(_TOKEN)
                end.messages.send("bulk", bytes(1500), bulk=True)
                end.push(parcel, *((now_s, now_s) if end is outbound else (0, now_s)))
                reached["messages"] += len(end.messages.take() + end.messages.take(reserved=True)[place == 0 :])
            for half in halver.datagrams(packet):
                inbound.push(draw.choice([half, mutated(half, draw)]), 0, now_s)
            inbound.parcels(now_s)
            assert outbound.allowance(now_s).rate_bps > 0
            inbound.requests(now_s)
            reached["datagrams"] += 8
        for frame in frames + assembler.flush():
            grid = (2, *grid_shape(frame.header.width, frame.header.height))
            latents, block_info = np.zeros((*grid, LATENTS), np.float32), np.zeros((*grid, 3), np.float32)
            reached["blocks"] += int(entropy.decode_patches(tables, frame.patches, latents, block_info).sum())
            assert np.isfinite(latents).all()
            reached.update(frames=1, patches=len(frame.patches))
        reached.update(
            rejected=assembler.counts.rejected, recovered=assembler.counts.recovered, reports=outbound.path.reports
        )
    return dict(reached)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        compiled.find_spec = lambda *_: SimpleNamespace(origin=sys.argv[3])
        print(json.dumps(fuzz(int(sys.argv[1]), int(sys.argv[2]))))
    else:
        done = sanitized_run(*map(int, sys.argv[1:]))
        print(done.stdout, end="")
        sys.exit(done.returncode)
