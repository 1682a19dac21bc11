"""Renders the systemd units."""

from collections.abc import Mapping

from app.cli.proxy_config.render import templates

_TIMER = "flowdrop-sidecar-prune@.timer"


def render_units(
    program: str, environment_file: str, credentials: Mapping[str, str], bind: str | None = None
) -> dict[str, str]:
    """`credentials` holds the settings that name files, which systemd passes to the service."""
    environment = templates(__package__)
    shared = {"environment_file": environment_file, "credentials": credentials}
    service = environment.get_template("flowdrop-sidecar.service.j2", globals=shared)
    serve = f"{program} serve" + (f" --bind {bind}" if bind else "")
    prune = f"{program} prune --older-than %i --yes"
    return {
        "flowdrop-sidecar.service": service.render(is_prune=False, command=serve),
        "flowdrop-sidecar-prune@.service": service.render(is_prune=True, command=prune),
        _TIMER: environment.get_template(_TIMER).render(),
    }
