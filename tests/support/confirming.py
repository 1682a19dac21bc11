"""Makes a proxy's PHP script stand in for a Drupal that confirms."""

import json
from itertools import accumulate
from pathlib import Path


class ConfirmingDrupal:
    """`rows` is a running sidecar that does not confirm."""

    def __init__(self, folder, rows):
        self._folder, self._port = folder, rows.port
        self.behave()
        (folder / "web/index.php").write_text(Path(__file__).with_suffix(".php").read_text())

    def behave(self, **rules):
        """It takes `seconds` to answer, `refuses` URLs with these parts, and `hangs` confirming."""
        written = self._folder / "drupal.new"
        written.write_text(json.dumps({"rows_port": self._port, **rules}))
        written.replace(self._folder / "drupal.json")

    @property
    def _steps(self):
        lines = (self._folder / "drupal.log").read_text().splitlines()
        return [line.split()[1:] for line in lines if line.startswith("confirmation")]

    @property
    def confirmations(self):
        return [uri for step, uri in self._steps if step == "starts"]

    @property
    def most_at_once(self):
        return max(accumulate(1 if step == "starts" else -1 for step, _ in self._steps))
