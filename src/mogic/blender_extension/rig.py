"""Converting an armature's poses to and from clip space: metres, Y up, with the floor under the armature at 0."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import bpy
from mathutils import Matrix, Quaternion, Vector

from .errors import ExtensionError
from .glb import Pose

_Z_UP_TO_Y_UP = Matrix(((1, 0, 0, 0), (0, 0, 1, 0), (0, -1, 0, 0), (0, 0, 0, 1)))
_HEIGHT_RANGE = (0.5, 6.0)
"""In metres. A rig outside this range is treated as having `_DEFAULT_HEIGHT`."""
_DEFAULT_HEIGHT = 1.7
_FLOOR_GAP_RANGE = (-0.02, 0.1)
"""The height of the lowest joint above a plane that the rig stands on, as a ratio of the rig's height."""
_CONNECTION_TOLERANCE = 0.02
"""In metres."""


class Basis(NamedTuple):
    """A pose bone's transform channels."""

    location: Vector
    rotation: Quaternion
    scale: Vector


BasisPose = list[Basis]


class Rig:
    """A snapshot of an armature object. It holds no reference to Blender's data, which an undo would invalidate.

    Attributes:
        names: the bone names, with parents before their children.
        parents: each bone's parent index, or -1.
        world_to_clip: the matrix from world space to clip space.
        rest_basis: the channels of the rest pose, with the pose bones' current scales.
        rest_pose: that pose in clip space.
    """

    def __init__(self, armature: bpy.types.Object, metres_per_unit: float) -> None:
        if not armature.data.bones:
            raise ExtensionError(f"The armature {armature.name!r} has no bones")
        if armature.matrix_world.determinant() == 0:
            raise ExtensionError(f"The armature {armature.name!r} has a scale of 0")
        bones = _sort_bones(armature)
        self._session_uid = armature.session_uid
        self._object_name = armature.name
        self._rest_matrices = _describe_rest_pose(armature)
        self.names = [bone.name for bone in bones]
        self.parents = [self.names.index(bone.parent.name) if bone.parent else -1 for bone in bones]
        self.matrix_world = armature.matrix_world.copy()
        self.rest_basis = [Basis(Vector(), Quaternion(), armature.pose.bones[name].scale.copy()) for name in self.names]

        undistort = _remove_distortion(self.matrix_world) @ self.matrix_world.inverted()
        matrices = self._compute_matrices(bones, self.rest_basis)
        heights = [(undistort @ self.matrix_world @ matrix.translation).z for matrix in matrices]
        height = max(heights) - min(heights)
        if height and not _HEIGHT_RANGE[0] < height * metres_per_unit < _HEIGHT_RANGE[1]:
            metres_per_unit = _DEFAULT_HEIGHT / height
        x, y, z = self.matrix_world.translation
        floors = (z, (undistort @ Vector((x, y, 0))).z)
        low, high = (ratio * height for ratio in _FLOOR_GAP_RANGE)
        floor = next((floor for floor in floors if low <= min(heights) - floor <= high), min(heights))
        self.world_to_clip = (
            _Z_UP_TO_Y_UP @ Matrix.Scale(metres_per_unit, 4) @ Matrix.Translation((-x, -y, -floor)) @ undistort
        )
        self.rest_pose = self.compute_pose(armature, self.rest_basis, self.matrix_world)

    def find_armature(self) -> bpy.types.Object:
        """Return the armature object.

        Raises:
            ExtensionError: it was deleted, or its bones were edited, since the snapshot.
        """
        armature = next((item for item in bpy.data.objects if item.session_uid == self._session_uid), None)
        if armature is None or _describe_rest_pose(armature) != self._rest_matrices:
            raise ExtensionError(f"The armature {self._object_name!r} was deleted or edited during generation")
        return armature

    def compute_pose(self, armature: bpy.types.Object, basis_pose: BasisPose, matrix_world: Matrix) -> Pose:
        """Return the bones' rigid transforms in clip space, with the object at `matrix_world`."""
        object_to_clip = _remove_distortion(self.world_to_clip @ matrix_world)
        bones = [armature.data.bones[name] for name in self.names]
        transforms = ((object_to_clip @ matrix).decompose() for matrix in self._compute_matrices(bones, basis_pose))
        return [Matrix.LocRotScale(location, rotation, None) for location, rotation, _ in transforms]

    def solve_basis(self, armature: bpy.types.Object, pose: Pose, base: BasisPose, matrix_world: Matrix) -> BasisPose:
        """Invert `compute_pose`. The scales are those of `base`.

        Raises:
            ExtensionError: `pose` translates a bone that is connected to its parent.
        """
        object_to_clip = _remove_distortion(self.world_to_clip @ matrix_world)
        clip_to_object = object_to_clip.inverted()
        matrices: list[Matrix] = []
        basis_pose = []
        for name, parent, target, original in zip(self.names, self.parents, pose, base, strict=True):
            bone = armature.data.bones[name]
            parent_matrix = matrices[parent] if parent >= 0 else None
            location, rotation, _ = _convert_matrix(bone, clip_to_object @ target, parent_matrix, True).decompose()
            if bone.use_connect:
                if location.length * object_to_clip.median_scale > _CONNECTION_TOLERANCE:
                    raise ExtensionError(f"Bone {name!r} cannot translate; clear its Connected option in Edit Mode")
                location = original.location
            basis_pose.append(Basis(location, rotation, original.scale))
            matrices.append(_compute_matrix(bone, basis_pose[-1], parent_matrix))
        return basis_pose

    def _compute_matrices(self, bones: Sequence[bpy.types.Bone], basis_pose: BasisPose) -> list[Matrix]:
        """Return the bones' matrices in object space, without bone constraints."""
        matrices: list[Matrix] = []
        for bone, parent, basis in zip(bones, self.parents, basis_pose, strict=True):
            matrices.append(_compute_matrix(bone, basis, matrices[parent] if parent >= 0 else None))
        return matrices


def compute_rotation_angle(first: Quaternion, second: Quaternion) -> float:
    """Return the angle in radians between two unit quaternions. Unlike `acos`, it is precise near 0."""
    difference = first.conjugated() @ second
    return 2 * math.atan2(math.hypot(*difference[1:]), abs(difference.w))


def sample_world_matrices(scene: bpy.types.Scene, item: bpy.types.Object, frames: Sequence[int]) -> list[Matrix]:
    """Return the world matrix of `item` in each of `frames`, and restore the current frame."""
    current_frame = scene.frame_current
    subframe = scene.frame_subframe
    matrices = []
    for frame in frames:
        scene.frame_set(frame)
        matrices.append(item.matrix_world.copy())
    scene.frame_set(current_frame, subframe=subframe)
    return matrices


def _sort_bones(armature: bpy.types.Object) -> list[bpy.types.Bone]:
    return sorted(armature.data.bones, key=lambda bone: len(bone.parent_recursive))


def _describe_rest_pose(armature: bpy.types.Object) -> dict[str, tuple[str | None, list[float]]]:
    """Return each bone's parent and rounded head position, since Edit Mode alone perturbs the last digits."""
    return {
        bone.name: (bone.parent and bone.parent.name, [round(value, 3) for value in bone.head_local])
        for bone in armature.data.bones
    }


def _compute_matrix(bone: bpy.types.Bone, basis: Basis, parent_matrix: Matrix | None) -> Matrix:
    local = Matrix.LocRotScale(None if bone.use_connect else basis.location, basis.rotation, basis.scale)
    return _convert_matrix(bone, local, parent_matrix, False)


def _convert_matrix(bone: bpy.types.Bone, matrix: Matrix, parent_matrix: Matrix | None, invert: bool) -> Matrix:
    """Convert `matrix` from the bone's channels to object space, or back, under its inheritance options."""
    if parent_matrix is None:
        return bone.convert_local_to_pose(matrix, bone.matrix_local, invert=invert)
    return bone.convert_local_to_pose(
        matrix,
        bone.matrix_local,
        parent_matrix=parent_matrix,
        parent_matrix_local=bone.parent.matrix_local,
        invert=invert,
    )


def _remove_distortion(matrix: Matrix) -> Matrix:
    """Return `matrix` with a uniform scale and no reflection."""
    linear = matrix.to_3x3()
    if linear.is_negative:
        linear = Matrix.Diagonal((-1, 1, 1)) @ linear
    scale = abs(linear.determinant()) ** (1 / 3)
    return Matrix.LocRotScale(matrix.translation, linear.to_quaternion().normalized(), (scale,) * 3)
