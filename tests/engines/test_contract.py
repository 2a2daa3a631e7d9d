"""What every backend promises. The TensorRT ones run on a simulated GPU, and with `-m gpu` on a real one.

Triton's runs against a real server.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from doubles.simulation import simulated_gpu
from semlink.calibration.verify import verify
from semlink.engines.backend import open_backend
from semlink.engines.backends.providers import CudaProviderBackend
from semlink.engines.backends.tensorrt.lane import Lane
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.chains import StagesInTurn
from semlink.engines.parts.link import EDGE_STAGES, Preset
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter
from semlink.runtime.support.psnr import psnr_db
from support import pushed, stereo_pair
from triton_server import TritonServer, python_repository

ON_GPU = [
    *(f"{name} {precision}" for name in ("tensorrt", "tensorrt-rtx") for precision in ("int8", "fp16", "fp32")),
    *("onnxruntime-cuda fp16", "onnxruntime-tensorrt fp16", "onnxruntime-tensorrt int8"),
    *(f"{name} {precision}" for name in ("torch-cuda", "torch-engines") for precision in ("fp16", "fp32")),
]
CASES = [
    *("onnxruntime int8", "onnxruntime fp32", "torch fp32", "tensorrt-on-cpu int8", "binding-on-cpu fp16"),
    *("tensorrt int8 cuda-bindings 10.3.0", "torch-cuda-on-cpu fp32", "torch-engines fp16 cuda-bindings 10.3.0"),
    *(pytest.param(case, marks=pytest.mark.long) for case in ("tensorrt fp16 pycuda 11.4.0", "triton int8")),
    *(pytest.param(case, marks=pytest.mark.gpu) for case in ON_GPU),
]


class BindingOnCpu(CudaProviderBackend):
    """The I/O binding code of onnxruntime-gpu, with the CPU as its device."""

    provider, device = "CPUExecutionProvider", "cpu"

    def _providers(self, stage):
        return [(self.provider, {})]


def opened(name, precision, patch):
    if name == "binding-on-cpu":
        return BindingOnCpu(Bundle.open(), precision)
    if name == "torch-engines":
        from doubles.torch_engines import TorchEngines

        return TorchEngines(Bundle.open(), precision)
    if name == "torch-cuda-on-cpu":
        from semlink.export import torch_cuda

        # A replay runs the work again, on the tensors that it was captured with.
        patch.setattr(torch_cuda, "captured", lambda work: work)
        patch.setattr(torch_cuda.TorchCudaBackend, "device", "cpu")
        return torch_cuda.TorchCudaBackend(Bundle.open(), precision)
    return open_backend(name, None, precision)


def skip_without_gpu(name, precision):
    try:
        Lane().close()
        open_backend("torch-cuda" if name == "torch-engines" else name, precision=precision)
    except SemlinkError as error:
        pytest.skip(str(error).partition(". ")[0])


@pytest.fixture(scope="module", params=CASES)
def backend(request, tmp_path_factory):
    name, precision, *simulation = request.param.split()
    if request.param in ON_GPU:
        skip_without_gpu(name, precision)
    if name.startswith("torch"):
        pytest.importorskip("torch")
    if name == "triton":
        parts = ("--part", "link", "--part", "detector", "--part", "predicted")
        with TritonServer(python_repository(tmp_path_factory.mktemp("models"), *parts)) as server:
            yield open_backend(server.url, None, precision)
        return
    with simulated_gpu(tmp_path_factory.mktemp("cache"), *simulation) if simulation else nullcontext():
        if target := {"tensorrt": "server", "tensorrt-rtx": "rtx"}.get(name):
            build(Bundle.open(), target, precision=precision, size=(208, 112), batch=2)
        with pytest.MonkeyPatch.context() as patch:
            yield opened(name, precision, patch)


@pytest.fixture(scope="module")
def reference(backend):
    return backend.reference


@pytest.fixture(scope="module")
def runners(backend):
    loaded = backend.runners("transmitter") | backend.runners("receiver")
    yield loaded
    loaded.close()


@pytest.fixture(params=EDGE_STAGES)
def runner(request, runners):
    return runners[request.param]


def test_outputs_are_as_declared_at_another_size_and_batch(runner):
    lengths = Preset().axis_lengths(2, 203, 77)
    outputs = runner({spec.name: np.ones(spec.shape_at(lengths), spec.dtype) for spec in runner.stage.inputs})
    assert {name: (tensor.shape, tensor.dtype.name) for name, tensor in outputs.items()} == {
        spec.name: (spec.shape_at(lengths), spec.dtype) for spec in runner.stage.outputs
    }


def test_pairs_in_a_batch_do_not_mix(runner, reference):
    inputs = {name: reference[name] for name in runner.stage.input_names}
    twice, batched = (
        runner({name: np.concatenate([tensor[:, ::step], tensor]) for name, tensor in inputs.items()})
        for step in (1, -1)
    )
    for name in runner.stage.output_names:
        np.testing.assert_allclose(batched[name][2:].astype(float), twice[name][2:], atol=runner.stage.fp32_tolerance)


def test_outputs_belong_to_the_caller(runner, reference):
    first = runner(reference)
    kept = {name: tensor.copy() for name, tensor in first.items()}
    runner({name: np.ones_like(tensor) for name, tensor in reference.items()})
    np.testing.assert_equal(first, kept)


def test_a_wrong_input_is_named(runner, reference):
    name = runner.stage.input_names[0]
    for wrong in (reference[name].astype(np.float64), reference[name][0], reference[name][..., :-1]):
        with pytest.raises(ValueError, match=repr(name)):
            runner({**reference, name: wrong})
    with pytest.raises(ValueError, match=repr(name)):
        runner({})


def test_threads_each_get_their_own_result(runners, reference):
    inputs = [{"views": np.roll(reference["views"], shift, 2)} for shift in range(12)]
    in_turn = [runners["analysis"](each) for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(runners["analysis"], inputs)), in_turn)


def test_resident_outputs_feed_the_next_stage(runners, reference):
    synthesis, spynet = runners["synthesis"], runners["spynet"]
    np.testing.assert_equal(spynet(synthesis.resident(reference)), spynet(synthesis(reference)))


def test_a_chain_gives_what_its_stages_give_one_by_one(runners, reference, request):
    assert len(runners.chains) == 2
    for chain in runners.chains.values():
        tensors = dict(reference)
        for stage in chain.stage.stages:
            tensors |= runners[stage.name](tensors)
        expected = {name: tensors[name] for name in ("rebuilt", "flow_px")}
        np.testing.assert_equal(StagesInTurn(chain.stage, runners)(reference), expected)
        if request.node.get_closest_marker("gpu") or chain.precision == "fp16":
            # Once fused, FP16 is rounded in other places, and a real builder chooses other kernels.
            assert psnr_db(chain(reference)["rebuilt"], expected["rebuilt"]) > 50
        else:
            np.testing.assert_equal(chain(reference), expected)


def test_every_stage_passes_verification(backend):
    checks = verify(backend)
    assert len(checks) == sum(len(stage.outputs) for stage in EDGE_STAGES.values())
    assert [check for check in checks if not check.passed] == []


def test_the_whole_link_matches_fp32_as_frames_and_sizes_change(backend):
    def qualities_db(sending, receiving):
        options = {"ratio": 20, "coding": "independent", "regions": [Box(30, 20, 90, 60)]}
        with Transmitter(backend=sending, **options) as transmitter, Receiver(backend=receiving) as receiver:
            for number, size in enumerate([(160, 96)] * 3 + [(131, 67)] * 3):
                pair = stereo_pair(*size, number)
                (frame,) = pushed(receiver, transmitter.encode(pair.left, pair.right))
                yield psnr_db(np.stack([pair.left, pair.right]), np.stack([frame.left, frame.right]))

    fp32 = open_backend("onnxruntime", precision="fp32")
    expected_db = list(qualities_db(fp32, fp32))
    for ends in ((backend, backend), (backend, fp32)):
        assert list(qualities_db(*ends)) == pytest.approx(expected_db, abs=0.6)
