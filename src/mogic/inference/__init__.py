"""The `MoGIC` class: motion generation, editing, captioning and intention prediction."""

from mogic.inference.attention import Attention
from mogic.inference.model import Intention, MoGIC
from mogic.inference.options import SamplingOptions

__all__ = ["Attention", "Intention", "MoGIC", "SamplingOptions"]
