"""`init --report`: FlowDrop's storage and routes, with no content or secret, for a bug report."""

import json

from app.cli.init.description import Description


def report(description: Description) -> str:
    return json.dumps({key: description[key] for key in ("drupal", "storage", "routes")}, indent=2)
