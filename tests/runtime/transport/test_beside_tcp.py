"""A real bottleneck, shared with TCP. Run as a script, this file is the ends, inside the test's own namespaces."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest

RATE_BPS, SECONDS, SETTLING_S = 2e6, 16, 4
FAR, TCP_PORT, UDP_PORT = "10.0.0.2", 5000, 5600
NAMESPACES = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# All that it makes is gone when it ends. It fails with 77 where it cannot make it.
NETWORK = f"""
unshare --net sleep 120 & far=$!
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
ip link add near type veth peer name far netns $far && ip address add 10.0.0.1/24 dev near && ip link set near up &&
nsenter -t $far -n sh -c 'ip address add {FAR}/24 dev far && ip link set far up' &&
tc qdisc add dev near root tbf rate {RATE_BPS:.0f} burst 1600 latency "$3"ms || exit 77
nsenter -t $far -n "$1" "$2" receive & receiver=$!
"$1" "$2" transmit && wait $receiver
"""


@pytest.mark.slow
@pytest.mark.parametrize("queue_ms", [50, 300])
def test_beside_tcp_the_stream_neither_starves_nor_takes_over(queue_ms):
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "tc"))):
        pytest.skip("needs util-linux and iproute2")
    if subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        pytest.skip("may not make network namespaces here")
    command = [*NAMESPACES, "sh", "-c", NETWORK, "sh", sys.executable, __file__, str(queue_ms)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=110, env=environment)
    if done.returncode == 77:
        pytest.skip(f"needs veth and tbf: {done.stderr}")
    assert done.returncode == 0, done.stderr
    print(figures := json.loads(done.stdout))
    assert figures["ours_bps"] + figures["tcp_bps"] > 0.7 * RATE_BPS
    assert 0.15 < figures["ours_bps"] / (figures["ours_bps"] + figures["tcp_bps"]) < 0.75
    assert figures["whole_fps"] > 7


def receive():
    from semlink.runtime.pipeline.session import live_frames
    from semlink.runtime.transport.udp import UdpListener
    from semlink.runtime.wire.assembly import Assembler
    from semlink.runtime.wire.packets import NO_WEIGHTS

    def drain():
        while data := flow.recv(65536):
            tcp_bytes[0] += len(data)

    assembler, tcp_bytes, samples, whole = Assembler([NO_WEIGHTS]), [0], [], 0
    with UdpListener(f"udp://{FAR}:{UDP_PORT}") as listener, socket.create_server((FAR, TCP_PORT)) as server:
        flow, start_s = server.accept()[0], time.monotonic()
        threading.Thread(target=drain, daemon=True).start()
        for frame in live_frames(listener, assembler, None, lambda: time.monotonic() < start_s + SECONDS):
            whole += frame.is_whole
            if (now_s := time.monotonic()) > start_s + SETTLING_S:
                samples.append((now_s, 8 * assembler.counts.bytes, 8 * tcp_bytes[0], whole))
    elapsed_s, *totals = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    print(
        json.dumps({name: n / elapsed_s for name, n in zip(("ours_bps", "tcp_bps", "whole_fps"), totals, strict=True)})
    )


def transmit():
    from real_link import RealCoder
    from semlink.runtime.transport.udp import UdpSender

    def fill():
        while not flow.sendall(bytes(65536)):
            pass

    flow = socket.socket()
    flow.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")  # Every kernel has it, and it fills the queue.
    while flow.connect_ex((FAR, TCP_PORT)):
        time.sleep(0.1)
    threading.Thread(target=fill, daemon=True).start()
    code, start_s = RealCoder(2 * RATE_BPS, 10), time.monotonic()
    with UdpSender(f"udp://{FAR}:{UDP_PORT}", 0.1, bitrate=2 * RATE_BPS) as sender:
        for number in range(10 * SECONDS):
            time.sleep(max(0, start_s + number / 10 - time.monotonic()))
            if packets := code(number, sender.allowance()):
                sender.send(packets)


if __name__ == "__main__":
    {"receive": receive, "transmit": transmit}[sys.argv[1]]()
