"""The studio: a FastAPI server over the public API, and a static three.js page."""

from mogic.extras import require_extra

with require_extra("studio", "the studio"):
    import av  # noqa: F401  # Report a missing package now, not at the first video upload.

    from mogic.studio.server import Studio

__all__ = ["Studio"]
