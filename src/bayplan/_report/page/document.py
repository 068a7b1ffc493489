"""The page around the sections. Its policy lets it load nothing and run only its own script."""

import sys
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files

from .markup import Markup, section, tag


def render(title: str, sections: Iterable[Markup | None], warnings: Sequence[str] = ()) -> str:
    style, script = (files(__package__).joinpath(n).read_text() for n in ("page.css", "plan.js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"bayplan {title}"),
        tag("style", Markup(style)),
    )
    notes = tag("ul", (tag("li", warning) for warning in warnings), class_="warnings")
    body = tag(
        "body",
        tag("h1", "bayplan ", tag("span", title)),
        section("Warnings", notes) if warnings else None,
        sections,
        tag("script", Markup(script)),
    )
    page = f"<!doctype html>\n{tag('html', head, body, lang='en').source}\n"
    # ASCII survives whatever encoding the shell redirects it in.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def print_page(title: str, sections: Iterable[Markup | None], warnings: Sequence[str] = ()) -> None:
    sys.stdout.write(render(title, sections, warnings))
