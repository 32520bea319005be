"""Correcting frames in which the tracker has exchanged left and right."""

from dataclasses import replace

import numpy as np

from mogic.representations.keypoints import (
    HIP_KEYPOINTS,
    KEYPOINT_COUNT,
    LEG_KEYPOINTS,
    NOSE,
    OPPOSITE_KEYPOINTS,
    SHOULDER_KEYPOINTS,
)
from mogic.tracking.track import PoseTrack

_LEG_SWAP = np.where(np.isin(np.arange(KEYPOINT_COUNT), LEG_KEYPOINTS), OPPOSITE_KEYPOINTS, np.arange(KEYPOINT_COUNT))
_PERMUTATIONS = np.array([np.arange(KEYPOINT_COUNT), _LEG_SWAP, OPPOSITE_KEYPOINTS, OPPOSITE_KEYPOINTS[_LEG_SWAP]])
_PERMUTATION_COSTS = np.array([0, 0.05, 0.1, 0.1])
"""Per frame, in body sizes of extrapolation error summed over the keypoints."""
_SKIP_WEIGHT = 0.3
_VELOCITY_DAMPING = 0.7
_MAX_STEP_SECONDS = 0.25


def correct_side_swaps(track: PoseTrack) -> PoseTrack:
    """Exchange the legs or both sides of `track` in the frames where that makes the movement smoother.

    It is a Viterbi search whose state is the permutations of two consecutive frames, so legs that cross keep going.
    """
    if len(track.times) < 3:
        return track
    offsets = track.points - track.points[:, HIP_KEYPOINTS].mean(1, keepdims=True)
    sizes = np.linalg.norm(np.ptp(offsets, axis=1), axis=1).clip(min=1e-6)
    options = (offsets / sizes[:, None, None])[:, _PERMUTATIONS]
    steps = np.diff(track.times)
    is_linked = (steps < _MAX_STEP_SECONDS) & ~np.isin(track.times[1:], track.cut_times)
    costs = _PERMUTATION_COSTS[:, None] + _PERMUTATION_COSTS
    backpointers = []
    for frame in range(2, len(options)):
        ratio = _VELOCITY_DAMPING * min(2, steps[frame - 1] / steps[frame - 2]) * is_linked[frame - 2]
        predicted = (1 + ratio) * options[frame - 1] - ratio * options[frame - 2, :, None]
        errors = np.linalg.norm(predicted[:, :, None] - options[frame], axis=-1).sum(-1) * is_linked[frame - 1]
        # A tracker passes through a collapsed pose as it flips, so the frame before that one is compared too.
        jumps = np.linalg.norm(options[frame - 2, :, None, None] - options[frame], axis=-1).sum(-1)
        errors += _SKIP_WEIGHT * jumps * is_linked[frame - 2 : frame].all()
        totals = costs[..., None] + errors + _PERMUTATION_COSTS
        backpointers.append(totals.argmin(0))
        costs = totals.min(0)
    states = [int(state) for state in np.unravel_index(costs.argmin(), costs.shape)[::-1]]
    for backpointer in reversed(backpointers):
        states.append(backpointer[states[-1], states[-2]])
    selection = np.arange(len(states))[:, None], _PERMUTATIONS[states[::-1]]
    camera_points = None
    if track.camera_points is not None:
        # The tracker derives depth from the side that it assumed, so an exchanged keypoint's depth is reflected.
        camera_points = track.camera_points[selection]
        is_exchanged = selection[1] != np.arange(KEYPOINT_COUNT)
        is_exchanged[:, NOSE] = is_exchanged[:, SHOULDER_KEYPOINTS[0]]
        camera_points[is_exchanged, 2] *= -1
    return replace(
        track, points=track.points[selection], confidences=track.confidences[selection], camera_points=camera_points
    )
