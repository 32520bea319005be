"""What a skeleton keeps of its BVH file, and the layout of the standard skeleton in BVH."""

from dataclasses import dataclass

from mogic.animation.humanoid import HEAD, TOES, WRISTS

END_SITE_OFFSETS = {
    HEAD: (0, 0.15, 0),
    **dict.fromkeys(TOES, (0, 0, 0.06)),
    WRISTS[0]: (0.15, 0, 0),
    WRISTS[1]: (-0.15, 0, 0),
}
"""In metres, at any body size, so they also identify a file that this package wrote, and its unit."""


@dataclass(frozen=True)
class BvhSource:
    """The `Skeleton.source` of a BVH rig.

    Attributes:
        hierarchy: the text before the MOTION section, with one root.
        additive_joints: the joints whose position channels add to their OFFSET instead of replacing it.
    """

    hierarchy: str
    additive_joints: tuple[int, ...] = ()
