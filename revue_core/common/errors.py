"""The exceptions that ReVue raises for user-facing errors."""


class RevueError(Exception):
    """An error whose message names its cause, so that no traceback is needed."""


class SourceError(RevueError):
    """A source cannot be found, downloaded or read, or its data is ambiguous."""


class SettingsError(RevueError):
    """A setting or an option is unknown, or has an invalid value."""


class QueryError(RevueError):
    """A query has an invalid argument, such as an unknown listing or a filter of the wrong type."""


class ReleaseError(RevueError):
    """A release is missing, corrupt or untrusted, or cannot be published."""


class LakeError(RevueError):
    """The state of a lake does not allow an operation."""


class GateError(RevueError):
    """The gate rejected a model, so the live release is unchanged."""
