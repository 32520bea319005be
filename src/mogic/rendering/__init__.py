"""Software rendering of a motion as a shaded figure on a floor. It uses numpy, and needs no display or GPU."""

from mogic.rendering.contact_sheet import render_contact_sheet
from mogic.rendering.renderer import Renderer
from mogic.rendering.style import RenderStyle

__all__ = ["RenderStyle", "Renderer", "render_contact_sheet"]
