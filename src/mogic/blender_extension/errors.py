"""The extension's exception type."""


class ExtensionError(Exception):
    """An invalid input or a failed command. The message is one line, and is shown to the user."""
