"""The site file: what Drupal keeps outside its database."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import regex
from marshmallow import Schema, ValidationError, fields, pre_load, validate

from app.settings.keys import KeyOptions, read_file

FORMAT = 1
EXTERNAL = ("entity_cache", "sessions", "state")
# The settings that `init` works out. The environment outranks them.
SITE_SETTINGS = (
    "FLOWDROP_DRUPAL_URL",
    "FLOWDROP_TABLE_PREFIX",
    "FLOWDROP_COLUMNS",
    "FLOWDROP_OAUTH_PUBLIC_KEY",
    "FLOWDROP_JWT_KEY",
    "FLOWDROP_JWT_ALGORITHM",
    "FLOWDROP_HISTORY_PAGES",
)
# The routes that a proxy can send to the sidecar, with Drupal's path for each.
ROUTES = {
    **{
        f"{group}.{name}": f"/api/flowdrop{prefix}/sessions/{{}}/messages{suffix}"
        for group, prefix in (("playground", "/playground"), ("sessions", ""))
        for name, suffix in (("page", ""), ("message", "/{}"), ("status", "/{}/status"))
    },
    "pipeline.run": "/api/flowdrop/pipeline/{}",
    "pipeline.status": "/api/flowdrop/pipeline/{}/status",
}

_PCRE_FLAGS = {"i": regex.I, "m": regex.M, "s": regex.S, "x": regex.X, "u": 0, "D": 0}


class BaseUrl(NamedTuple):
    scheme: str
    host: str
    # Empty, or with a leading slash and no trailing one.
    path: str
    port: int | None = None

    def __str__(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{self.scheme}://{self.host}{port}{self.path}"


class CookieOptions(NamedTuple):
    domain: str | None = None
    name_suffix: str = ""


class Cors(NamedTuple):
    origins: tuple[str, ...] = ()
    origin_patterns: tuple[regex.Pattern[str], ...] = ()
    credentials: bool = False
    exposed_headers: tuple[str, ...] = ()


class Retention(NamedTuple):
    """The most that the nightly `prune` may remove. Without `days`, that is nothing."""

    days: int | None = None
    keep_runs: bool = False


@dataclass(frozen=True)
class SiteFile:
    """The parsed site file. Without a file, every value is its default and `format` is None."""

    format: int | None = None
    urls: tuple[BaseUrl, ...] = ()
    cookie: CookieOptions = field(default_factory=CookieOptions)
    super_user: bool = True
    cors: Cors | None = None
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # None if nobody has checked.
    external: tuple[str, ...] | None = None
    # The cache modules that were enabled when `external` was checked, if that is known.
    cache_modules: tuple[str, ...] | None = None
    access_hooks: tuple[str, ...] = ()
    message_hooks: tuple[str, ...] = ()
    jwt_key: KeyOptions | None = None
    routes: tuple[str, ...] = tuple(ROUTES)
    other_routes: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    retention: Retention | None = None

    def is_external(self, store: str) -> bool:
        return store in (self.external or ())

    @property
    def hosts(self) -> frozenset[str]:
        return frozenset(url.host.strip("[]") for url in self.urls)

    @property
    def poll_routes(self) -> list[str]:
        """The site's poll routes or, if it lists none, the playground's."""
        names = [name for name in ("playground.page", "sessions.page") if name in self.routes]
        return [ROUTES[name] for name in names or ["playground.page"]]


def read_site_file(path: str) -> SiteFile:
    if not path:
        return SiteFile()
    try:
        data = json.loads(read_file(path), object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    return parse_site_file(data)


def parse_site_file(data: object) -> SiteFile:
    try:
        return SiteFile(**_SiteSchema().load(data))  # type: ignore[arg-type]
    except ValidationError as error:
        raise ValueError(f"is invalid. {' '.join(explain(error.messages))}".rstrip(".")) from None


def parse_base_url(text: str) -> BaseUrl:
    try:
        url = urlsplit(text.strip())
        host = (url.hostname or "").encode("idna").decode()
        is_valid = url.scheme in ("http", "https") and url.port != 0 and not url.username
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch(r"[\w.:-]+", host)) or url.query or url.fragment:
        raise ValidationError("Write a base URL, such as https://www.example.com/intranet.")
    path = url.path.rstrip("/").removesuffix("/index.php")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII):
        raise ValidationError("A base path may hold only letters, digits and . _ ~ -")
    return BaseUrl(url.scheme, f"[{host}]" if ":" in host else host, path, url.port)


def preferred_url(urls: Iterable[BaseUrl]) -> BaseUrl | None:
    """Return the first HTTPS URL, since cookies and tokens will go there, or else the first."""
    return min(urls, key=lambda url: url.scheme != "https", default=None)


def _compile_pcre(text: object) -> regex.Pattern[str]:
    if isinstance(text, str) and text and not text[0].isalnum():
        closing = {"(": ")", "{": "}", "[": "]", "<": ">"}.get(text[0], text[0])
        body, delimiter, flags = text[1:].rpartition(closing)
        if delimiter and set(flags) <= _PCRE_FLAGS.keys():
            try:
                return regex.compile(body, sum(_PCRE_FLAGS[flag] for flag in set(flags)))
            except regex.error as error:
                raise ValidationError(f"Not a valid pattern: {error}.") from None
    raise ValidationError(
        r"Write a pattern with delimiters, such as #^https://\w+\.example\.com$#."
    )


def _boolean() -> fields.Raw:
    def check(value: object) -> None:
        if not isinstance(value, bool):
            raise ValidationError("Must be true or false.")

    return fields.Raw(validate=check)


class _Tuple(fields.List[Any]):
    def _deserialize(self, value: Any, attr: Any, data: Any, **kwargs: Any) -> Any:
        return tuple(super()._deserialize(value, attr, data, **kwargs))


def _header_words() -> _Tuple:
    return _Tuple(
        fields.String(validate=validate.Regexp(r"[ -~]+\Z", error="Not printable ASCII."))
    )


def _record(make: Callable[..., Any], schema: Schema, allow_none: bool = False) -> fields.Function:
    """Return a field that loads an object with `schema`, and passes its keys to `make`."""
    return fields.Function(
        deserialize=lambda data: make(**schema.load(data)), allow_none=allow_none
    )


class _CookieSchema(Schema):
    domain = fields.String(allow_none=True)
    name_suffix = fields.String()


class _CorsSchema(Schema):
    origins = _header_words()
    origin_patterns = _Tuple(fields.Function(deserialize=_compile_pcre))
    credentials = _boolean()
    exposed_headers = _header_words()

    @pre_load
    def _drop_unread_patterns(self, data: Any, **_: Any) -> Any:
        """Drop the origin patterns if `*` is allowed. Drupal then ignores even invalid ones."""
        match data:
            case {"origins": [*origins]} if "*" in origins:
                return {**data, "origin_patterns": []}
        return data


class _KeyOptionsSchema(Schema):
    base64_encoded = _boolean()
    strip_line_breaks = _boolean()


class _RetentionSchema(Schema):
    days = fields.Integer(strict=True, allow_none=True, validate=validate.Range(min=1))
    keep_runs = _boolean()


def _config_schema(unused: str, **used: fields.Field[Any]) -> Schema:
    """Return the schema of an overridden config. The keys in `unused` are accepted and ignored."""
    others = {name: fields.Raw(allow_none=True) for name in unused.split()}
    return Schema.from_dict({**others, **used})()


_ROLE = _config_schema(
    "id uuid label weight langcode status dependencies",
    permissions=fields.List(
        fields.String(
            validate=validate.Predicate("isprintable", error="Holds an invisible character.")
        )
    ),
    is_admin=fields.Raw(allow_none=True, validate=_boolean().validators),
)
_CONFIGS = {
    "system.date": _config_schema("country first_day langcode", timezone=fields.Dict()),
    "language.negotiation": _config_schema("session selected_langcode", url=fields.Dict()),
}


def _load_overrides(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValidationError("Must be an object.")
    errors: dict[str, Any] = {}
    for name, data in value.items():
        schema = _ROLE if name.startswith("user.role.") else _CONFIGS.get(name)
        unknown = [f"Unknown config. Only roles, {' and '.join(_CONFIGS)} can be overridden."]
        if problems := schema.validate(data) if schema else unknown:
            errors[name] = problems
    if errors:
        raise ValidationError(errors)
    return value


class _SiteSchema(Schema):
    format = fields.Integer(
        required=True,
        strict=True,
        validate=validate.Equal(FORMAT, error="This release reads format {other}, not {input}."),
    )
    urls = _Tuple(fields.Function(deserialize=lambda value: parse_base_url(str(value))))
    cookie = _record(CookieOptions, _CookieSchema())
    super_user = _boolean()
    cors = _record(Cors, _CorsSchema(), allow_none=True)
    overrides = fields.Function(deserialize=_load_overrides)
    external = _Tuple(fields.String(validate=validate.OneOf(EXTERNAL)))
    cache_modules = _Tuple(fields.String())
    access_hooks = _Tuple(fields.String())
    message_hooks = _Tuple(fields.String())
    jwt_key = _record(KeyOptions, _KeyOptionsSchema())
    routes = _Tuple(fields.String(validate=validate.OneOf(ROUTES)))
    other_routes = _Tuple(
        fields.String(validate=validate.Regexp("/", error="Write a path, such as /api/v1/stats/x."))
    )
    settings = fields.Dict(fields.String(validate=validate.OneOf(SITE_SETTINGS)), fields.String())
    retention = _record(Retention, _RetentionSchema())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ValueError(f"gives the key {key} twice")
        values[key] = value
    return values


def explain(messages: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(messages, dict):
        for key, inner in messages.items():
            yield from explain(inner, path if key == "_schema" else (*path, str(key)))
    else:
        yield f"{'.'.join(path) or 'The top level'}: {messages[0]}"
