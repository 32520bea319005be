"""Training: presets, one loop, and the stages that run in it."""

from mogic.extras import require_extra

with require_extra("train", "training"):
    from mogic.training.presets import ABLATIONS, PRESETS, get_recipe
    from mogic.training.run import train, train_evaluator
    from mogic.training.settings import Recipe

__all__ = ["ABLATIONS", "PRESETS", "Recipe", "get_recipe", "train", "train_evaluator"]
