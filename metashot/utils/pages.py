"""What the pages that metashot writes have in common: templates, and pictures that need no other file."""

import base64

import jinja2

from metashot.version import __version__


def templates_of(package: str) -> jinja2.Environment:
    """Loads the templates of a package's folder `templates`. In HTML, users' text stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["version"] = __version__
    return environment


def data_url(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
