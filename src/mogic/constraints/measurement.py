"""How far a motion is from its constraints."""

import math

import numpy as np

from mogic.animation import Motion
from mogic.animation.geometry import compute_heading, smooth_signal
from mogic.animation.humanoid import PELVIS
from mogic.constraints.definitions import ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint
from mogic.constraints.plan import FrameGrid
from mogic.constraints.refinement import compute_facing
from mogic.constraints.segments import to_complex, wrap_angle


def measure_errors(motion: Motion, constraint_set: ConstraintSet) -> dict[str, float]:
    """Return the errors of `motion` against `constraint_set`, each a mean over the constraints that it applies to.

    Only the keys that apply are present. Distances are in metres.

    - `waypoint_distance`, `waypoint_heading_degrees`: of the pelvis and the facing of hips and shoulders.
    - `path_distance`: the mean over frames from the pelvis to where the path is at that time.
    - `joint_distance`: in the worst frame of each target.
    - `keyframe_distance`: of the worst joint, against the pose on the standard skeleton.
    - `speed_ratio_error`: the error of the mean speed as a ratio of `speed`; without other constraints only.
    - `direction_degrees`: of the mean travel relative to the facing.
    - `turn_degrees`, `travel_distance`: from the first frame to the last.

    Raises:
        MogicError: a constraint's time is outside the motion.
    """
    joints = motion.close_loop().joints.astype(float)
    grid = FrameGrid(len(joints), motion.fps, is_closed=motion.cycle is not None)
    pelvis = to_complex(joints[:, PELVIS])
    facings = compute_facing(joints)
    errors: dict[str, list[float]] = {}

    def record_error(name: str, value: float) -> None:
        errors.setdefault(name, []).append(abs(value))

    for constraint in constraint_set.constraints:
        if isinstance(constraint, RootPath):
            times = constraint.compute_times(0, grid.last_time)
            frames = np.arange(grid.find_frame(times[0], constraint), grid.find_frame(times[-1], constraint) + 1)
            expected = np.interp(
                frames, np.interp(times, times[[0, -1]], frames[[0, -1]]), to_complex(constraint.points)
            )
            record_error("path_distance", np.abs(pelvis[frames] - expected).mean())
            continue
        frame = grid.find_frame(constraint.time, constraint)
        if isinstance(constraint, Waypoint):
            record_error("waypoint_distance", abs(pelvis[frame] - to_complex(constraint.position)))
            if constraint.heading_degrees is not None:
                error = wrap_angle(facings[frame] - math.radians(constraint.heading_degrees))
                record_error("waypoint_heading_degrees", math.degrees(error))
        elif isinstance(constraint, Keyframe):
            distances = np.linalg.norm(joints[frame] - constraint.standard_pose.joints[0], axis=-1)
            record_error("keyframe_distance", distances.max())
        elif isinstance(constraint, JointTarget):
            positions = joints[frame : grid.find_frame(constraint.last_time, constraint) + 1, constraint.joint_index]
            record_error("joint_distance", np.linalg.norm(positions - constraint.position, axis=-1).max())

    if constraint_set.distance is not None:
        record_error("travel_distance", abs(pelvis[-1] - pelvis[0]) - constraint_set.distance)
    if len(joints) > 1:
        headings = compute_heading(joints, motion.fps)
        if constraint_set.turn_degrees is not None:
            # The smoothed heading counts whole turns, and the facing of the end frames gives the remainder.
            turn = headings[-1] - headings[0]
            turn += wrap_angle(facings[-1] - facings[0] - turn)
            record_error("turn_degrees", math.degrees(turn) - constraint_set.turn_degrees)
        steps = np.diff(smooth_signal(pelvis, 0.3 * motion.fps))
        if constraint_set.speed and not constraint_set.constraints and constraint_set.distance is None:
            length = np.abs(steps).sum() if constraint_set.turn_degrees else abs(steps.sum())
            record_error("speed_ratio_error", length * motion.fps / len(steps) / constraint_set.speed - 1)
        if constraint_set.direction_degrees is not None:
            direction = np.angle((steps * np.exp(-1j * headings[1:])).sum())
            error = wrap_angle(direction - math.radians(constraint_set.direction_degrees))
            record_error("direction_degrees", math.degrees(error))
    return {name: float(np.mean(values)) for name, values in errors.items()}
