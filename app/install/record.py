"""The names of a folder's files, and `installation.json`, which is all that it remembers."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from marshmallow import Schema, ValidationError, fields, validate

from app.install.files import read_text
from app.install.options import Options, load_options
from app.install.proxy import SECRET_FILE
from app.settings.environment_file import EnvironmentFile
from app.settings.site_file import explain

FORMAT = 2
RECORD = "installation.json"
ENVIRONMENT, PRUNE_ENVIRONMENT = "flowdrop-sidecar.env", "prune.env"
ACCOUNT, UNINSTALL = "account.sql", "uninstall.sql"
SITE_FILE, SERVICE = "site.json", "flowdrop-sidecar.service"
README, FACTS = "README.txt", "facts.txt"
PROXY_SECRET = "proxy-secret"
PASSWORD_FILES = (ENVIRONMENT, PRUNE_ENVIRONMENT, ACCOUNT, PROXY_SECRET)
PRIVATE_FILES = (*PASSWORD_FILES, *(f"{proxy}/{name}" for proxy, name in SECRET_FILE.items()))
READ_URL, WRITE_URL = "FLOWDROP_DATABASE_URL", "FLOWDROP_WRITE_DATABASE_URL"


class Record(NamedTuple):
    # The stem of the names in the proxy files. It stays when the site's URL changes.
    name: str
    # The name under which the service is installed.
    unit: str
    options: Options
    # Drupal's database, to notice another site. Each is empty until it is known.
    database: str = ""
    server: str = ""
    # Where Drupal answered. It is kept, since the proxy may be down during a `refresh`.
    drupal_url: str = ""
    # The user and host of every account that `account.sql` has created, so that all get dropped.
    accounts: tuple[tuple[str, str], ...] = ()

    @property
    def prune_unit(self) -> str:
        return self.name.replace("flowdrop_", "flowdrop-sidecar-") + "-prune"

    def to_json(self) -> str:
        values = {"format": FORMAT, **self._asdict(), "options": self.options.without_defaults()}
        return json.dumps(values, indent=2) + "\n"


class _RecordSchema(Schema):
    format = fields.Integer(strict=True, validate=validate.Equal(FORMAT))
    # These go into the proxy files, and into commands that root runs.
    name = fields.String(required=True, validate=validate.Regexp(r"flowdrop(_[0-9a-f]{6})?\Z"))
    unit = fields.String(required=True, validate=validate.Regexp(r"flowdrop-sidecar[\w-]*\Z"))
    options = fields.Function(required=True, deserialize=load_options)
    database = fields.String(required=True)
    server = fields.String(required=True)
    drupal_url = fields.String()
    accounts = fields.List(fields.Tuple((fields.String(), fields.String())), required=True)


def load_record(stored: dict[str, Any]) -> Record:
    """Raise ValueError unless this is the content of a valid record."""
    try:
        values = _RecordSchema().load(stored)
    except ValidationError as error:
        raise ValueError(" ".join(explain(error.messages))) from None
    del values["format"]
    return Record(**values | {"accounts": tuple(values["accounts"])})


class Installation(NamedTuple):
    folder: Path
    record: Record
    environment: EnvironmentFile
    # The release that wrote the folder, if it has just been migrated. Nothing is written yet.
    migrated_from: str | None = None


def read_environment(path: Path) -> EnvironmentFile:
    return EnvironmentFile(path, read_text(path))


def short_hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
