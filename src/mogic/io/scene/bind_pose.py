"""Recovering a file's rest pose from its skins, since the default pose is often a frame of an animation."""

import numpy as np

from mogic.io.scene.asset import Asset, Skin
from mogic.io.scene.graph import NodeGraph, Pose, Transform

_SCALE_TOLERANCE = 0.01
_POSE_TOLERANCE = 1e-4


def compute_rest_pose(asset: Asset) -> Pose:
    """Return the local transforms of the bones whose bind pose differs from their default pose."""
    graph = asset.graph
    world = {node: matrices[0] for node, matrices in graph.compute_world_matrices({}, range(len(graph.names))).items()}
    bind_matrices: dict[int, np.ndarray] = {}
    for skin in asset.read_skins():
        bind_matrices = _compute_world_bind_matrices(graph, skin, world) | bind_matrices
    pose = {}
    for node in graph.sort_with_ancestors(bind_matrices):
        parent_matrix = world[graph.parents[node]]
        default = graph.defaults[node]
        world[node] = parent_matrix @ default.to_matrices()[0]
        if node in bind_matrices and not _are_close(world[node], bind_matrices[node]):
            bound = Transform.from_matrix(np.linalg.solve(parent_matrix, bind_matrices[node]))
            if np.allclose(bound.scale, default.scale, rtol=_SCALE_TOLERANCE):
                pose[node] = bound._replace(scale=default.scale)
                world[node] = parent_matrix @ pose[node].to_matrices()[0]
    return pose


def _compute_world_bind_matrices(graph: NodeGraph, skin: Skin, world: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Exporters disagree on the space of bind matrices: the scene's, the mesh's or the armature's. Use the nearest."""
    bones = [node for node in skin.bind_matrices if node in graph.bones]
    if not bones:
        return {}
    bound = np.array([skin.bind_matrices[bone] for bone in bones])
    positions = np.array([world[bone][:3, 3] for bone in bones])
    top = min(bones, key=lambda bone: len(graph.get_chain(bone)))

    def compute_error(space: np.ndarray) -> float:
        return float(np.linalg.norm((space @ bound)[:, :3, 3] - positions, axis=1).mean())

    spaces = [world[node] for node in (-1, *skin.mesh_nodes[:1], *graph.get_chain(top)[:-1])]
    space = min(spaces, key=compute_error)
    if not compute_error(space) < 0.25 * np.ptp(positions, axis=0).max():
        space = world[top] @ np.linalg.pinv(skin.bind_matrices[top])
    return dict(zip(bones, space @ bound, strict=True))


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare two world matrices (4, 4): translations in metres, and axes relative to their scale."""
    difference = np.abs(first - second)[:3]
    scale = np.abs(first[:3, :3]).max()
    return bool(difference[:, 3].max() < _POSE_TOLERANCE and difference[:, :3].max() < _POSE_TOLERANCE * scale)
