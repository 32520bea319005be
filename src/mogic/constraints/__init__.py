"""Directing a motion: constraints, the plan that a model follows, and exact refinement. Nothing here imports torch."""

from mogic.constraints.definitions import Constraint, ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint
from mogic.constraints.measurement import measure_errors
from mogic.constraints.plan import MotionPlan, RootState
from mogic.constraints.planning import create_plan, estimate_duration, needs_draft
from mogic.constraints.prompts import apply_implied_path, apply_prompt
from mogic.constraints.refinement import refine_poses
from mogic.constraints.sampling import CONSTRAINT_KINDS, sample_constraints
from mogic.constraints.serialization import load_constraints, parse_constraints, serialize_constraints

__all__ = [
    "CONSTRAINT_KINDS",
    "Constraint",
    "ConstraintSet",
    "JointTarget",
    "Keyframe",
    "MotionPlan",
    "RootPath",
    "RootState",
    "Waypoint",
    "apply_implied_path",
    "apply_prompt",
    "create_plan",
    "estimate_duration",
    "load_constraints",
    "measure_errors",
    "needs_draft",
    "parse_constraints",
    "refine_poses",
    "sample_constraints",
    "serialize_constraints",
]
