"""Stable Diffusion's latents are pictures, with pitch up the rows. The stages give one column for each step."""

from torch import Tensor

CHANNELS, ROWS = 4, 16


def picture_from_steps(steps: Tensor) -> Tensor:
    """[batch, steps, channels x rows] to [batch, channels, rows, steps]."""
    return steps.transpose(1, 2).reshape(steps.shape[0], CHANNELS, -1, steps.shape[1])


def steps_from_picture(picture: Tensor) -> Tensor:
    return picture.flatten(1, 2).transpose(1, 2)
