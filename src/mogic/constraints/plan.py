"""The planner's input states and its result."""

from dataclasses import dataclass, field

import numpy as np

from mogic.errors import MogicError


@dataclass(frozen=True)
class RootState:
    """The root in one frame: (x, z) `position`, `heading` in radians, and (x, z) `velocity` in metres per second."""

    position: tuple[float, float] = (0.0, 0.0)
    heading: float = 0.0
    velocity: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class FrameGrid:
    """`frame_count` frames at `fps`, of which the first is at `start_time` seconds.

    `is_closed` means that the last frame is the first of a loop's next cycle, and adds no duration.
    """

    frame_count: int
    fps: float
    start_time: float = 0.0
    is_closed: bool = False

    @property
    def last(self) -> int:
        return self.frame_count - 1

    @property
    def last_time(self) -> float:
        return self.start_time + self.last / self.fps

    def find_frame(self, time: float, subject: object) -> int:
        """Return the frame nearest to `time`, or raise a `MogicError` about `subject` if it is outside the clip."""
        end_time = self.last_time + (not self.is_closed) / self.fps
        tolerance = 0.501 / self.fps
        if not self.start_time - tolerance <= time <= end_time + tolerance:
            raise MogicError(
                f"{subject} is outside the clip: {time:g} s is not from {self.start_time:g} to {end_time:g} s"
            )
        return min(max(round((time - self.start_time) * self.fps), 0), self.last)


@dataclass(frozen=True, eq=False)
class MotionPlan:
    """Dense control for T frames, in world space.

    Attributes:
        fps: frames per second.
        root_positions: (T, 3) on the floor. Frame 0 places the clip in the world.
        root_headings: (T,), unwrapped, in radians.
        velocity_mask: (T,), true where the root's step from frame t to t + 1 is prescribed.
        yaw_mask: (T,), the same for its turn.
        joint_positions: (T, 22, 3).
        joint_mask: (T, 22), true where a joint's position is prescribed.
        cycle: for a loop, the (x, z) travel from frame 0 to frame T.
        pelvis_targets: by frame, the exact (x, z) of the pelvis.
        heading_targets: by frame, the exact facing of hips and shoulders in radians.
        keyframe_rotations: by frame, the global rotations (22, 3, 3) of a keyframe.
    """

    fps: float
    root_positions: np.ndarray
    root_headings: np.ndarray
    velocity_mask: np.ndarray
    yaw_mask: np.ndarray
    joint_positions: np.ndarray
    joint_mask: np.ndarray
    cycle: tuple[float, float] | None = None
    pelvis_targets: dict[int, np.ndarray] = field(default_factory=dict)
    heading_targets: dict[int, float] = field(default_factory=dict)
    keyframe_rotations: dict[int, np.ndarray] = field(default_factory=dict)
