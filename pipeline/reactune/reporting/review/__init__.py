"""The review page: its files, and the JSON that it shows. Its server is `workflows/reviewing`."""

from importlib.resources import files

ASSETS = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chat.js": ("chat.js", "text/javascript"),
    "/words.js": ("words.js", "text/javascript"),
}
"""The file and the media type of each path."""


def read_asset(path: str) -> tuple[str, str]:
    """Return the text and the media type of one of `ASSETS`."""
    name, media_type = ASSETS[path]
    return (files(__name__) / name).read_text(encoding="utf-8"), media_type
