"""The autoencoder's kinematic losses for the rotation representation, through forward kinematics."""

import torch
from torch import Tensor

from mogic.representations.root import ROOT_VELOCITY
from mogic.representations.rotations import CONTACT_JOINTS, CONTACTS

_POSITION_SCALE = 0.05
_VELOCITY_SCALE = 0.02
_CONTACT_VELOCITY_SCALE = 0.012
"""The errors that count as 1, in metres and in metres a frame."""


def compute_kinematic_errors(
    features: Tensor, joints: Tensor, target_features: Tensor, target_joints: Tensor
) -> list[Tensor]:
    """Return the normalised errors of positions (B, T, ...), world velocities and planted feet (B, T - 1, ...).

    Args:
        features: (B, T, 142), with their `joints` (B, T, 22, 3) in the root's frame. The targets have the same shapes.
    """
    velocity_errors = _compute_velocities(features, joints) - _compute_velocities(target_features, target_joints)
    contact_errors = velocity_errors[:, :, CONTACT_JOINTS] * target_features[:, :-1, CONTACTS, None]
    return [
        (joints - target_joints) / _POSITION_SCALE,
        velocity_errors / _VELOCITY_SCALE,
        contact_errors / _CONTACT_VELOCITY_SCALE,
    ]


def _compute_velocities(features: Tensor, joints: Tensor) -> Tensor:
    """Return each joint's world displacement (B, T - 1, 22, 3) from frame t to t + 1, in the root's frame at t + 1."""
    yaw = 2 * features[:, :-1, None, 0]
    step_x, step_z = features[:, :-1, None, ROOT_VELOCITY].unbind(-1)
    x, y, z = joints[:, :-1].unbind(-1)
    previous = torch.stack([x * yaw.cos() + z * yaw.sin() - step_x, y, z * yaw.cos() - x * yaw.sin() - step_z], -1)
    return joints[:, 1:] - previous
