"""Fixtures that several of these files share."""

from console_pages import browser, console, open_console

__all__ = ["browser", "console", "open_console"]
