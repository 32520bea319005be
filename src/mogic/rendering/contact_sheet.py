"""A contact sheet: one strip of frames per motion."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from mogic.animation import Motion
from mogic.rendering.renderer import Renderer

_LABEL_HEIGHT = 22
_GUTTER = 10


def render_contact_sheet(motions: Sequence[Motion], frames: int = 5, size: int = 180, columns: int = 2) -> Image.Image:
    """Render a strip of frames for each motion, labelled with its duration and text.

    Args:
        motions: the motions, in row-major order.
        frames: the number of frames in each strip.
        size: the width and height of each frame, in pixels.
        columns: the number of strips in each row.
    """
    width = frames * size + _GUTTER
    height = size + _LABEL_HEIGHT
    sheet = Image.new("RGB", (columns * width - _GUTTER, -(-len(motions) // columns) * height), "white")
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(15)
    for index, motion in enumerate(motions):
        left = index % columns * width
        top = index // columns * height
        sheet.paste(Renderer(motion, size).render_strip(frames), (left, top + _LABEL_HEIGHT))
        label = textwrap.shorten(f"{motion.seconds:.1f} s: {motion.text or ''}", width // 8, placeholder="...")
        draw.text((left + 4, top + 3), label, "black", font)
    return sheet
