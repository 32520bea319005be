"""The base class of every stored configuration."""

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Settings that are checked when made, and cannot change afterwards."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
