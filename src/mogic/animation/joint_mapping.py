"""Mapping the standard joint names to a rig's joints, by the names that exporters use or by the rest pose's shape."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from mogic.animation.humanoid import REQUIRED_JOINTS
from mogic.animation.skeleton import Skeleton
from mogic.errors import MogicError

# Patterns are in order of priority. They match a whole name, without its side, prefix, digits and punctuation.
_END_PATTERNS = {"wrist": ["wrist|hand"], "ankle": ["ankle|foot"]}
_ANCESTOR_PATTERNS = {
    "elbow": ("wrist", ["elbow|forearm|lowerarm|loarm|lowarm|radius"]),
    "shoulder": ("elbow", ["upperarm|uparm|humerus", "arm|shldr", "shoulder"]),
    "knee": ("ankle", ["knee|shin|calf|lowerleg|loleg|lowleg|tibia", "leg"]),
    "hip": ("knee", ["upleg|upperleg|thigh|femur", "hip|leg"]),
}
"""For each joint, the joint among whose ancestors it is searched for, and its patterns."""
_AMBIGUOUS_PATTERNS = ("shoulder", "hip|leg")
"""Rigs also give these names to the joint's parent, so the last match in a chain is the joint itself."""
_TOE_PATTERN = "toes?(base)?|ball|forefoot|foot"
_IGNORED_WORDS = {"joint", "jnt", "bone", "bend", "def", "bind", "bn", "j", "fk"}
_QUALIFIERS = {"up", "upper", "lo", "low", "lower", "fore", "ik"}
"""These change the word after them, so they are no prefix: an UpLeg is not a Leg."""
_SIDES = {"l": "left", "left": "left", "lf": "left", "r": "right", "right": "right", "rt": "right"}
_MAX_LISTING_LENGTH = 600

_MIN_SEGMENT_RATIO = 0.35
"""A bone belongs to the thigh or the shin if it descends at least this ratio of the leg's largest descent."""
_MAX_ASYMMETRY = 0.1
"""The largest difference between a left joint and the mirrored right joint, as a ratio of the rig's height."""
_MAX_ARM_JOINTS = 16


def find_joints(
    skeleton: Skeleton, root: int, joint_map: Mapping[str, str | int], option_name: str = "--joint-map"
) -> dict[str, int]:
    """Map standard joint names to indices of `skeleton`, by its hierarchy and joint names.

    Args:
        skeleton: the rig.
        root: the index of the joint whose subtree is searched.
        joint_map: standard joint names to the rig's, which override the search.
        option_name: the command-line option that sets `joint_map`, for error messages.

    Raises:
        MogicError: a limb joint is not found, `joint_map` names an unknown joint, or two limb joints have one index.
    """
    members = skeleton.get_descendants(root)
    parsed_names = {index: _parse_name(skeleton.names[index]) for index in members}
    listing = ", ".join(name for index in members if (name := skeleton.names[index]))[:_MAX_LISTING_LENGTH]
    mapping = {}
    for standard_name, rig_name in joint_map.items():
        matches = [index for index in members if _is_same_name(str(rig_name), skeleton.names[index])]
        if not matches:
            raise MogicError(f"the joint map names {rig_name!r}, which is not among the rig's joints: {listing}")
        mapping[standard_name] = matches[0]

    def search_joint(name: str, side: str | None, candidates: list[int], patterns: list[str]) -> None:
        candidates = [index for index in candidates if parsed_names[index][0] == side]
        for pattern in patterns:
            matches = [i for i in candidates if any(re.fullmatch(pattern, suffix) for suffix in parsed_names[i][1])]
            if matches and name not in mapping:
                # Helpers such as IK targets are near the root, so only the deepest match's chain is considered.
                chain = max((skeleton.get_chain(index) for index in matches), key=len)
                chain_matches = [index for index in chain if index in matches]
                mapping[name] = chain_matches[-1 if pattern in _AMBIGUOUS_PATTERNS else 0]

    for side in ("left", "right"):
        for part, patterns in _END_PATTERNS.items():
            search_joint(f"{side}_{part}", side, members, patterns)
        for part, (end, patterns) in _ANCESTOR_PATTERNS.items():
            if end in _END_PATTERNS and f"{side}_{end}" not in mapping:  # A limb may stop at an unnamed end site.
                search_joint(f"{side}_{part}", side, members, patterns)
                parent = mapping.get(f"{side}_{part}")
                if end_sites := [i for i in members if skeleton.parents[i] == parent and not skeleton.names[i]]:
                    mapping[f"{side}_{end}"] = end_sites[0]
        for part, (child, patterns) in _ANCESTOR_PATTERNS.items():
            if f"{side}_{child}" in mapping:
                search_joint(f"{side}_{part}", side, skeleton.get_chain(mapping[f"{side}_{child}"])[:-1], patterns)
        if (ankle := mapping.get(f"{side}_ankle")) is not None:
            descendants = [index for index in skeleton.get_descendants(ankle) if index != ankle]
            search_joint(f"{side}_foot", side, descendants, [_TOE_PATTERN])
            positions = skeleton.rest_positions
            if tips := [index for index in descendants if (positions[index] != positions[ankle]).any()]:
                mapping.setdefault(f"{side}_foot", tips[0])
    search_joint("head", None, members, ["head"])
    if missing := [name for name in REQUIRED_JOINTS if name not in mapping]:
        raise MogicError(
            f"cannot find the joints {', '.join(missing)}. If the rig is a humanoid, name them with {option_name}. "
            f"The rig's joints are: {listing}"
        )
    for first, second in combinations(REQUIRED_JOINTS, 2):
        if mapping[first] == mapping[second]:
            raise MogicError(
                f"both {first} and {second} are mapped to joint {skeleton.names[mapping[first]]!r}; "
                f"assign them different joints with {option_name}"
            )
    return mapping


def _is_same_name(name: str, rig_name: str) -> bool:
    """Compare case-insensitively, with and without the namespace of `rig_name`."""
    return name.lower() in (rig_name.lower(), rig_name.lower().rpartition(":")[2])


def _parse_name(name: str) -> tuple[str | None, list[str]]:
    """Return a name's side, and each suffix of its other words: "Bip01 L UpperArm" has the suffix "upperarm"."""
    name = re.split(r"[:|]", name)[-1]
    if name.startswith("__"):  # A dummy between two joints.
        return None, []
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if words and not _SIDES.keys() & set(words) and (joined := re.fullmatch(r"(left|right|l|r)(.+)", words[-1])):
        words[-1:] = joined.groups()
    side = next((_SIDES[word] for word in reversed(words) if word in _SIDES), None)
    words = [word for word in words if word not in _SIDES and word not in _IGNORED_WORDS]
    starts = [start for start in range(len(words)) if start == 0 or words[start - 1] not in _QUALIFIERS]
    return side, ["".join(words[start:]) for start in starts]


def find_joints_by_shape(parents: Sequence[int], positions: np.ndarray) -> dict[str, int] | None:
    """Identify an upright, symmetric biped in a T-pose or an A-pose.

    Args:
        parents: each joint's parent index, which is less than the joint's own, or -1.
        positions: the rest positions (J, 3), Y up. The rig faces along X or Z.

    Returns:
        Standard joint names to the rig's indices, or None if the rig does not have that shape.
    """
    chains: list[list[int]] = []
    for joint, parent in enumerate(parents):
        chains.append([*(chains[parent] if parent >= 0 else []), joint])
    extents = np.ptp(positions, axis=0)
    if not extents[1] > 0:
        return None
    lateral_axis = np.array([1.0, 0, 0]) if extents[0] >= extents[2] else np.array([0, 0, -1.0])
    # Columns: lateral, up and forward, if the rig faces +Z or +X. The origin is on the floor under the body's centre.
    points = positions @ np.column_stack([lateral_axis, [0, 1, 0], np.cross(lateral_axis, [0, 1, 0])]) / extents[1]
    points -= ((points[:, 0].min() + points[:, 0].max()) / 2, points[:, 1].min(), 0)
    sides = []
    for sign in (1, -1):
        side_points = points * (sign, 1, 1)
        leg = _find_leg(chains, side_points)
        arm = leg and _find_arm(chains, side_points, leg)
        if not leg or not arm:
            return None
        sides.append(leg | arm)
    first, second = sides
    if first.keys() != second.keys() or not set(first.values()).isdisjoint(second.values()):
        return None
    if np.abs(points[list(first.values())] - points[list(second.values())] * (-1, 1, 1)).max() > _MAX_ASYMMETRY:
        return None
    # Toes point forward. Without toes, the format's convention decides.
    if "foot" in first and points[first["foot"], 2] < points[first["ankle"], 2]:
        sides.reverse()
    joints = {
        f"{name}_{part}": side[part] for name, side in zip(("left", "right"), sides, strict=True) for part in side
    }
    chest = [joint for joint in chains[first["shoulder"]] if joint in chains[second["shoulder"]]][-1:]
    necks = [chain[chain.index(chest[0]) + 1 :] for chain in chains if chest and chest[0] in chain[:-1]]
    necks = [neck for neck in necks if np.abs(points[neck, 0]).max() < 0.01 and points[neck[-1], 1] > 0.7]
    if necks:
        joints["head"] = max(necks, key=lambda neck: points[neck[-1], 1])[:2][-1]
    return joints


def _find_leg(chains: list[list[int]], points: np.ndarray) -> dict[str, int] | None:
    """Return the leg on the +X side: the chain that descends from the hips to the floor in at least two long bones."""
    candidates = []
    for chain in chains:
        if points[chain[-1], 0] <= 0 or points[chain[-1], 1] > 0.15:
            continue
        lateral = [joint for joint in chain if points[joint, 0] > 0.01]
        descents = -np.diff(points[lateral, 1])
        segments = np.flatnonzero(descents > _MIN_SEGMENT_RATIO * descents.max(initial=0))
        if len(segments) >= 2 and 0.2 < points[lateral[segments[0]], 1] < 0.75:
            candidates.append((lateral[segments[0] : segments[-1] + 2], lateral[segments[-1] + 2 :]))
    if not candidates:
        return None
    leg, foot = max(candidates, key=lambda candidate: (len(candidate[1]), -points[candidate[0][-1], 1]))
    middle = points[[leg[0], leg[-1]], 1].mean()
    knee = min(leg[1:-1], key=lambda joint: abs(points[joint, 1] - middle))
    return {"hip": leg[0], "knee": knee, "ankle": leg[-1]} | ({"foot": foot[0]} if foot else {})


def _find_arm(chains: list[list[int]], points: np.ndarray, leg: dict[str, int]) -> dict[str, int] | None:
    """Return the arm on the +X side: the chain from the upper spine that reaches farthest sideways."""
    is_upper_spine = (np.abs(points[:, 0]) < 0.01) & (points[:, 1] > points[leg["hip"], 1] + 0.05)
    candidates = [chain for chain in chains if is_upper_spine[chain].any() and leg["hip"] not in chain]
    if not candidates:
        return None
    arm = [joint for joint in max(candidates, key=lambda chain: points[chain[-1], 0]) if points[joint, 0] > 0.01]
    child_counts = np.bincount([chain[-2] for chain in chains if len(chain) > 1], minlength=len(chains))
    finger_roots = [index for index, joint in enumerate(arm) if index >= 2 and child_counts[joint] >= 4]
    arm = arm[: finger_roots[-1] + 1 if finger_roots else _MAX_ARM_JOINTS]
    scores = {}
    for joints in combinations(arm[:_MAX_ARM_JOINTS], 3):
        upper, lower = np.linalg.norm(np.diff(points[list(joints)], axis=0), axis=1)
        # A clavicle starts near the spine. The upper arm and the forearm are long, and similar in length.
        if points[joints[0], 0] > 0.3 * upper and min(upper, lower) > 0.05:
            scores[joints] = min(upper, lower) - abs(upper - lower)
    if not scores:
        return None
    return dict(zip(("shoulder", "elbow", "wrist"), max(scores, key=scores.__getitem__), strict=True))
