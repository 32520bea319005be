"""3D human motion from text, video and other motion. Names load on first use, so that importing is quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mogic.errors import MogicError

if TYPE_CHECKING:
    from mogic.animation import Motion, Skeleton
    from mogic.inference import MoGIC

__all__ = ["MoGIC", "MogicError", "Motion", "Skeleton"]
_MODULES = {"MoGIC": "mogic.inference", "Motion": "mogic.animation", "Skeleton": "mogic.animation"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mogic' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
