import numpy as np
import pytest
from semlink.engines.parts.sound import Schedule
from semlink.runtime.sound.generation.sampling import SAMPLERS, guidance_branches, guided_noise

VIDEO, PROMPT, NEGATIVE = (np.full((2, 3), value, np.float32) for value in (1, 10, 100))


@pytest.mark.parametrize("name", ["cosine", "stable-diffusion"])
@pytest.mark.parametrize(("sampler", "steps"), [("dpm-solver++", 80), ("ddim", 200)])
def test_with_the_exact_noise_a_sampler_follows_the_flow_of_a_gaussian(name, sampler, steps):
    schedule, mean, spread, times = Schedule(name), 2.0, 0.5, []

    def deviation(time):
        signal, noise = schedule.levels(time)
        return np.hypot(signal * spread, noise)

    def predict(latents, time):
        times.append(time)
        signal, noise = schedule.levels(time)
        return noise * (latents - signal * mean) / deviation(time) ** 2

    start = np.linspace(-2, 2, 5, dtype=np.float32)
    found = SAMPLERS[sampler](schedule, predict, start, steps)
    scores = (start - schedule.levels(times[0])[0] * mean) / deviation(times[0])
    assert len(times) == steps
    np.testing.assert_allclose(found, schedule.levels(0)[0] * mean + deviation(0) * scores, atol=0.04)


def test_ddim_visits_diff_foleys_times():
    times = []
    SAMPLERS["ddim"](Schedule("stable-diffusion"), lambda latents, time: times.append(time) or latents, np.ones(1), 25)
    assert times == list(range(961, 0, -40))


def guided(branches, **classifier):
    """With a stand-in UNet that gives 7 plus its two conditions."""
    noises = np.array([[7.0], *([7 + branch.video[0, 0] + branch.text[0, 0]] for branch in branches)], np.float32)
    return guided_noise(noises, [branch.weight for branch in branches], **classifier).item()


def test_double_guidance_is_equation_11():
    branches = guidance_branches(VIDEO, PROMPT, 0 * NEGATIVE, 4.5, 2.5, None)
    assert len(branches) == 1
    assert guided(branches, gradient=np.float32(0.1), pull=20) == pytest.approx(4.5 * 18 + (1 - 4.5) * 7 - 2)


def test_compositional_guidance_is_equation_14():
    assert guided(guidance_branches(VIDEO, PROMPT, NEGATIVE, 2, 3, 5)) == pytest.approx(7 + 20 - 300 + 5)
