"""Skeletons, motions, kinematics and retargeting. Nothing here imports torch."""

from mogic.animation.mirror import mirror_caption
from mogic.animation.motion import Motion
from mogic.animation.rig import RigAnimation
from mogic.animation.skeleton import STANDARD_SKELETON, Skeleton

__all__ = ["STANDARD_SKELETON", "Motion", "RigAnimation", "Skeleton", "mirror_caption"]
