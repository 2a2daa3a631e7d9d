"""Against a real server. test_contract.py runs the contract against one too."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from semlink.engines.backend import open_backend
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter
from semlink.runtime.serving.batching import BatchingBackend
from support import pushed, semlink_here, stereo_pairs
from triton_server import TritonServer, python_repository

pytest.importorskip("tritonclient.grpc")
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with TritonServer(
        python_repository(tmp_path_factory.mktemp("models"), "--part=link", "--part=predicted", "--side=receiver")
    ) as started:
        yield started


@pytest.fixture(scope="module")
def coded(int8):
    """The second frame has no key area, and the last has lost a packet, so it needs the one before."""
    transmitter, boxes = Transmitter(ratio=10, expected_loss=0, backend=int8), [Box(30, 20, 90, 60)]
    frames = [
        transmitter.encode(pair.left, pair.right, boxes=([], []) if number == 1 else (boxes, boxes))
        for number, pair in enumerate(stereo_pairs(3))
    ]
    del frames[-1][-1]
    return frames


def views(receiver, frames):
    rebuilt = [frame for packets in frames for frame in (*pushed(receiver, packets), *receiver.flush())]
    return np.array([(frame.left, frame.right) for frame in rebuilt], int)


def assert_alike(found, expected):
    """The server has its own release of ONNX Runtime."""
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean() < 0.05


def test_a_frame_is_one_request_and_comes_out_as_it_does_here(server, coded, int8):
    before = server.statistics()
    receiver = Receiver(backend=server.url)
    server.use_since(before, dict.fromkeys(int8.bundle.stages("receiver"), 2))  # Loading checks each on one pair.
    before = server.statistics()
    assert_alike(views(receiver, coded), views(Receiver(backend=int8), coded))
    expected = {"receiver": 6, "synthesis": 6, "spynet": 8, "global_decoder": 6, "key_decoder": 4, "fusion": 6}
    expected["concealer"] = 2
    assert {name: taken for name, (taken, _) in server.use_since(before, expected).items() if taken} == expected
    assert (receiver.report()["backend"], receiver.report()["precision"]) == (server.url, "int8")


def test_the_server_batches_clients_and_gives_each_its_own(server, int8):
    backend, latents = open_backend(server.url), int8.reference["latents"]
    runners = [backend.load(backend.bundle.stages()["synthesis"]) for _ in range(8)]
    inputs = [{"latents": np.roll(latents, shift, 2)} for shift in range(len(runners))]
    before = server.statistics()
    with ThreadPoolExecutor(len(runners)) as pool:
        for _ in range(10):
            found = list(pool.map(lambda runner, each: runner(each)["cells"].astype(int), runners, inputs))
            for shift, cells in enumerate(found):
                assert_alike(cells, np.roll(found[0], 2 * shift, 2))
    views_run, runs = server.use_since(before, {"synthesis": 160})["synthesis"]
    assert runs < views_run / 2 == 80


def test_the_command_receives_through_it(server, recording, tmp_path):
    report = semlink_here("receive", recording, "--out", tmp_path / "out", "--backend", server.url)
    assert (report["frames"], report["backend"]) == (4, server.url)


def test_what_the_server_lacks_is_named(server):
    with pytest.raises(SemlinkError, match=r"has no stage of .* in fp32"):
        open_backend(server.url, precision="fp32")
    with pytest.raises(SemlinkError, match="has no analysis"):
        Transmitter(backend=server.url)
    with pytest.raises(SemlinkError, match=r"batch of 9 pairs.*batch-size must be <= 16"):
        BatchingBackend(open_backend(server.url), 9, 0, 1)


def test_a_frozen_server_times_out_and_is_used_again_when_it_wakes(server, coded):
    backend = open_backend(server.url)
    receiver = Receiver(backend=backend)
    server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backend._client, "_timeout_s", 0.2)
            with pytest.raises(SemlinkError, match=r"within 0\.2 s: it gave no answer"):
                views(receiver, coded[:1])
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert len(views(receiver, coded[1:2])) == 1


def test_a_stream_goes_on_with_its_state_on_a_server_that_replaces_a_dead_one(server, coded, int8):
    receiver = Receiver(backend=server.url)
    views(receiver, coded[:2])
    server.kill()
    with ThreadPoolExecutor(1) as pool:
        concealed = pool.submit(views, receiver, coded[2:])
        server.start()
    assert_alike(concealed.result(), views(Receiver(backend=int8), coded)[2:])


def test_a_port_with_no_server_is_an_error_after_the_time_limit():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(SemlinkError, match=r"within 0\.3 s.*its gRPC port"):
            open_backend(f"TRITON://127.0.0.1:{unheard.getsockname()[1]}/?timeout=0.3")


@pytest.mark.parametrize(
    "name",
    ["triton", "triton://", "triton://localhost", "triton://localhost:0", "triton://localhost:0?timeout=nan"],
)
def test_an_address_that_is_not_whole_is_refused(name):
    with pytest.raises(SemlinkError, match="triton://HOST:PORT"):
        open_backend(name)


def test_a_local_backend_takes_no_address():
    with pytest.raises(SemlinkError, match="takes no address"):
        open_backend("onnxruntime://localhost:0")


@pytest.mark.slow
def test_the_channel_codec_and_sound_run_there_too(tmp_path):
    with TritonServer(python_repository(tmp_path)) as server:
        report = semlink_here("verify", "--backend", server.url)
    assert [report["passed"], report["radio"]["passed"], report["sound"]["passed"]] == [True] * 3
