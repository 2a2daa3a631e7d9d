import numpy as np
import pytest
from semlink.engines.deferred import DeferredRunner
from semlink.engines.parts.link import Preset


@pytest.fixture(scope="module")
def direct(int8):
    return {name: runner for name, runner in int8.runners("receiver").items() if name != "concealer"}


@pytest.fixture
def chains():
    return []


@pytest.fixture
def deferred(direct, chains):
    def run(chain):
        chains.append([stage.name for stage in chain.stages])
        return chain.run_on(direct)

    return {name: DeferredRunner(each.stage, each.precision, Preset(), run) for name, each in direct.items()}


def test_nothing_runs_until_a_result_is_read_and_then_all_runs_once(deferred, direct, chains, int8):
    tensors, expected = ({name: int8.reference[name] for name in ("latents", "block_info", "step")} for _ in range(2))
    for name, runner in deferred.items():
        tensors |= runner.resident(tensors)
        expected |= direct[name](expected)
    assert chains == []
    for _ in range(2):
        np.testing.assert_equal(np.asarray(tensors["rebuilt"]), expected["rebuilt"])
    assert chains == [list(direct)]


def test_two_tensors_of_one_name_are_not_confused(deferred, direct, int8):
    def features(runners):
        made = runners["synthesis"].resident(int8.reference)
        flow = runners["spynet"].resident({"thumbnails": np.flip(int8.reference["thumbnails"], 2)})
        return runners["global_decoder"]({**int8.reference, **made, **flow})

    np.testing.assert_equal(features(deferred), features(direct))


@pytest.mark.parametrize("preset", [Preset(), Preset(10), Preset(30), Preset(50)], ids=str)
def test_shapes_are_known_beforehand(preset):
    lengths = preset.axis_lengths(3, 203, 77)
    for stage in (stage for stage in preset.stages.values() if stage.side == "receiver"):
        inputs = {spec.name: np.empty(spec.shape_at(lengths), spec.dtype) for spec in stage.inputs}
        outputs = DeferredRunner(stage, "fp32", preset, None).resident(inputs)
        assert [each.shape for each in outputs.values()] == [spec.shape_at(lengths) for spec in stage.outputs]
