"""The error and the warnings for invalid input."""

from collections.abc import Iterator
from contextlib import contextmanager

_MAX_REPORTED_FIELDS = 3


class MogicError(ValueError):
    """Invalid input. The message names the cause, and can be shown to a user unchanged."""


class MogicWarning(UserWarning):
    """Input that was used, but with a part skipped or a value assumed. The message names that part or value."""


class UnfamiliarPromptWarning(MogicWarning):
    """A prompt that is far from every caption that the model was trained on. The message names the nearest ones."""


@contextmanager
def wrap_errors(context: str, *error_types: type[Exception]) -> Iterator[None]:
    """Re-raise a `MogicError` or any of `error_types` as a one-line `MogicError` that starts with `context`."""
    caught_types: tuple[type[Exception], ...] = (MogicError, *error_types)
    try:
        yield
    except caught_types as error:
        raise MogicError(f"{context}: {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    if callable(list_field_errors := getattr(error, "errors", None)):  # pydantic.ValidationError
        return "; ".join(
            f"{'.'.join(map(str, field['loc']))} = {field['input']!r:.40}: {field['msg']}"
            if field["loc"]
            else field["msg"]
            for field in list_field_errors()[:_MAX_REPORTED_FIELDS]
        )
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
