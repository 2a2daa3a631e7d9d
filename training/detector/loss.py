"""What a detector's cells should say of the objects in a picture, and how far they are from it."""

import torch
from torch import Tensor
from torch.nn import functional

from ...models.detector import CELL_PX
from .mosaics import UNSURE_LABEL

_SPREAD = 0.22
"""Of the bell over an object whose height its cells should score, as a share of its sides."""
_USUAL_SIDE_PX = 48.0


@torch.no_grad()
def cell_targets(objects: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each cell: its closeness to its object's middle, that object's class and edges, and whether it counts."""
    x0, y0, x1, y1, labels = objects[..., None].unbind(2)
    y, x = ((torch.arange(count, device=objects.device) + 0.5) * CELL_PX for count in (rows, columns))

    def bell(places: Tensor, start: Tensor, end: Tensor) -> Tensor:
        away = ((places - (start + end) / 2) / (end - start).clamp(min=1.5 * CELL_PX)).square()
        return torch.exp((away.amin(-1, keepdim=True) - away) / (2 * _SPREAD**2))

    def spans(places: Tensor, start: Tensor, end: Tensor) -> Tensor:
        return ((places > start - CELL_PX / 2) & (places < end + CELL_PX / 2) & (labels == UNSURE_LABEL)).float()

    closeness, owners = ((bell(y, y0, y1) * (labels >= 0))[..., None] * bell(x, x0, x1)[:, :, None]).max(1)
    closeness = (1.3 * closeness).clamp(max=1) * (closeness > 0.08)
    owned = objects.gather(1, owners.flatten(1)[..., None].expand(-1, -1, 5)).unflatten(1, (rows, columns))
    edges_px = torch.stack(
        [x - owned[..., 0], y[:, None] - owned[..., 1], owned[..., 2] - x, owned[..., 3] - y[:, None]], -1
    )
    is_unsure = spans(y, y0, y1).transpose(1, 2) @ spans(x, x0, x1) > 0
    return closeness, owned[..., 4].long().clamp(min=0), edges_px.clamp(min=0.5), ~is_unsure | (closeness > 0)


def detection_loss(logits: Tensor, edges_px: Tensor, objects: Tensor) -> Tensor:
    """Quality focal loss on the scores (Li et al., 2020), and generalised overlap on the boxes."""
    closeness, labels, true_edges_px, counts = cell_targets(objects, *logits.shape[1:3])

    def area(edges: Tensor) -> Tensor:
        return (edges[..., 0] + edges[..., 2]) * (edges[..., 1] + edges[..., 3])

    shared, around = area(torch.minimum(edges_px, true_edges_px)), area(torch.maximum(edges_px, true_edges_px))
    joined = area(edges_px) + area(true_edges_px) - shared
    overlap = shared / joined
    # A cell that places its box well should outrank its neighbours.
    scores = functional.one_hot(labels, logits.shape[-1]) * (closeness * overlap.detach().sqrt())[..., None]
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, scores, reduction="none")
    focal = (cross_entropy * (torch.sigmoid(logits) - scores).square()).sum(-1)
    # A cell of a small object stands for more of that object, so it weighs more, and most of all for its box.
    smallness = _USUAL_SIDE_PX / area(true_edges_px).sqrt()
    weight = torch.where(closeness > 0, smallness.clamp(0.4, 3.0), 1.0)
    placing = closeness * (smallness**1.5).clamp(0.25, 4.0) * (2 - overlap - joined / around)
    return (2 * weight * focal * counts + 3 * placing).sum() / (weight * closeness).sum().clamp(min=20.0)
