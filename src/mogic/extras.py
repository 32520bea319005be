"""Optional dependencies, grouped by feature as the extras of the distribution."""

from collections.abc import Iterator
from contextlib import contextmanager

from mogic.errors import MogicError


class MissingExtraError(MogicError, ImportError):
    """An optional dependency is not installed. The message names the extra that provides it."""


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Re-raise a missing third-party module in the block as a `MissingExtraError`.

    Args:
        extra: the extra that provides the modules, such as "train".
        feature: the subject of the message, such as "training". An enclosing block overrides both arguments.
    """
    try:
        yield
    except (ModuleNotFoundError, MissingExtraError) as error:
        cause = error.__cause__ if isinstance(error, MissingExtraError) else error
        package = (getattr(cause, "name", None) or "mogic").partition(".")[0]
        if package == "mogic":
            raise
        raise MissingExtraError(
            f"{feature} requires the package {package}, which the {extra} extra provides: "
            f'pip install "mogic[{extra}]", or in a clone, python3 run.py install {extra}'
        ) from cause
