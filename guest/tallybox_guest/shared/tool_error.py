"""The exception that a job knows as `tallybox.ToolError`."""


class ToolError(Exception):
    """A call to one of the application's tools gave no answer."""

    __module__ = "tallybox"
