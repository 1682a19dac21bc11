"""Makes a proxy's PHP script stand in for a Drupal that answers polls."""

import json
from pathlib import Path


class ConfirmingDrupal:
    """`rows` is a running sidecar that does not confirm."""

    def __init__(self, folder, rows):
        self._folder, self._port = folder, rows.port
        self.log = folder / "drupal.log"
        self.behave()
        (folder / "web/index.php").write_text(Path(__file__).with_suffix(".php").read_text())

    def behave(self, **rules):
        """It takes `seconds` to answer, sends `headers`, and `refuses_address`.

        It `refuses`, `fails` or `hangs` on URLs that hold one of the listed parts.
        """
        written = self._folder / "drupal.new"
        written.write_text(json.dumps({"rows_port": self._port, **rules}))
        written.replace(self._folder / "drupal.json")

    @property
    def requests(self):
        """PHP's `$_SERVER` for each request so far."""
        return list(map(json.loads, self.log.read_text().splitlines()))

    @property
    def confirmations(self):
        return [each["REQUEST_URI"] for each in self.requests if "HTTP_X_FLOWDROP_CONFIRM" in each]
