"""Rasterization of capsules, with a depth buffer, diffuse shading and antialiasing."""

import numpy as np

from mogic.animation.geometry import normalize

_LIGHT_DIRECTION = normalize(np.array([-0.45, -0.65, 0.6])).tolist()
"""Towards the light: right, down and out of the screen."""


def draw_capsules(
    image: np.ndarray, endpoints: np.ndarray, radii: np.ndarray, colours: np.ndarray, focal_length: float
) -> None:
    """Rasterize capsules in place.

    Args:
        image: the float render target (3, H, W).
        endpoints: pixel column, pixel row and depth in metres (K, 2, 3).
        radii: the radius at each endpoint in metres (K, 2).
        colours: RGB values from 0 to 255 (K, 3).
        focal_length: the camera's focal length in pixels.
    """
    _, height, width = image.shape
    order = np.argsort(-endpoints[..., 2].mean(1))  # Back to front, so that antialiased edges blend correctly.
    endpoints = endpoints[order]
    pixel_radii = focal_length * radii[order] / endpoints[..., 2]
    starts, stops = (corners.clip(0, [width, height]) for corners in compute_bounds(endpoints, pixel_radii))
    box_sizes = (stops - starts).clip(min=0)
    coverages, depths, intensities = _shade_boxes(endpoints, pixel_radii, starts, box_sizes, focal_length)
    depth_buffer = np.full((height, width), np.inf, np.float32)
    offset = 0
    for (left, top), (box_width, box_height), colour in zip(
        starts.tolist(), box_sizes.tolist(), colours[order, :, None, None], strict=True
    ):
        pixels = slice(offset, offset := offset + box_width * box_height)
        shape = box_height, box_width
        visible_depth = depth_buffer[top : top + box_height, left : left + box_width]
        region = image[:, top : top + box_height, left : left + box_width]
        depth = depths[pixels].reshape(shape)
        coverage = coverages[pixels].reshape(shape) * (depth < visible_depth)
        region += coverage * (intensities[pixels].reshape(shape) * colour - region)
        np.copyto(visible_depth, depth, where=coverage > 0.5)


def compute_bounds(endpoints: np.ndarray, pixel_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop (K, 2), as column and row, of the pixels that each capsule can touch."""
    centres = endpoints[..., :2]
    margins = pixel_radii[..., None] + 1
    return np.floor(centres - margins).min(1).astype(int), np.ceil(centres + margins).max(1).astype(int)


def _shade_boxes(
    endpoints: np.ndarray, pixel_radii: np.ndarray, starts: np.ndarray, box_sizes: np.ndarray, focal_length: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the coverage, depth and intensity of the pixels of every capsule's box, concatenated in row order."""
    pixel_counts = box_sizes.prod(1)
    axes = endpoints[:, 1] - endpoints[:, 0]
    parameters = [
        *(starts + 0.5 - endpoints[:, 0, :2]).T,
        *axes.T,
        1 / np.maximum(np.square(axes[:, :2]).sum(1), 1e-6),
        endpoints[:, 0, 2],
        pixel_radii[:, 0],
        pixel_radii[:, 1] - pixel_radii[:, 0],
        box_sizes[:, 0],
        np.cumsum(pixel_counts) - pixel_counts,
    ]
    left, top, axis_x, axis_y, axis_z, inverse_length, start_depth, start_radius, taper, box_width, first_pixel = (
        np.repeat(np.array(parameters, np.float32), pixel_counts, axis=1)
    )
    indices = np.arange(len(left), dtype=np.float32) - first_pixel
    rows = np.floor((indices + 0.5) / box_width)
    x = left + indices - rows * box_width
    y = top + rows
    axis_fraction = ((x * axis_x + y * axis_y) * inverse_length).clip(0, 1)
    radius = start_radius + axis_fraction * taper
    x = (x - axis_fraction * axis_x) / radius
    y = (y - axis_fraction * axis_y) / radius
    squared_distance = x * x + y * y
    normal_z = np.sqrt(np.maximum(1 - squared_distance, 0))
    depth = (start_depth + axis_fraction * axis_z) * (1 - normal_z * radius / focal_length)
    coverage = ((1 - np.sqrt(squared_distance)) * radius + 0.5).clip(0, 1)
    diffuse = (x * _LIGHT_DIRECTION[0] + y * _LIGHT_DIRECTION[1] + normal_z * _LIGHT_DIRECTION[2]).clip(0, 1)
    return coverage, depth, 0.36 + 0.16 * normal_z + 0.55 * diffuse
