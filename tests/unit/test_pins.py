from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT


def test_the_image_pins_an_allowed_version_of_every_dependency():
    lines = (ROOT / "deploy" / "requirements.txt").read_text().split()
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}
    for required in map(Requirement, requires("flowdrop-sidecar")):
        if not required.marker:
            assert pins[canonicalize_name(required.name)] in required.specifier
