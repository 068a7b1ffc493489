"""The bay plan: nodes by pool and zone, filled by their pods. `plan.js` draws it from this data."""

import json

import msgspec

from bayplan._questions.bay_plan import BayPlan

from .markup import Markup, section, tag


def bay_plan(data: BayPlan, title: str = "Bay plan") -> Markup:
    return section(title, tag("div", _script_data(data), _NO_SCRIPT, class_="plan"))


_NO_SCRIPT = tag("noscript", "The plan is drawn by this page's script, which is turned off.")


def _script_data(data: object) -> Markup:
    """A script element decodes no entities, and only `<` can end it."""
    text = msgspec.json.encode(data).decode()
    if not text.isascii():
        text = json.dumps(json.loads(text), separators=(",", ":"))
    return tag("script", Markup(text.replace("<", "\\u003c")), type="application/json")
