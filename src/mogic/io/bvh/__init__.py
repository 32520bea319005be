"""BVH, read and written on the file's own rig."""

from mogic.io.bvh.reader import read
from mogic.io.bvh.writer import write

__all__ = ["read", "write"]
