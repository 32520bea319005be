"""Move sets: clips for a game character that share an idle pose, defined by one TOML file."""

from mogic.movesets.build import MoveSetResult, build_move_set

__all__ = ["MoveSetResult", "build_move_set"]
