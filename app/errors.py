"""The errors that a caller can get. Codes are stable, and each text gives a hint."""

from typing import ClassVar


class ApiError(Exception):
    status: ClassVar[int]
    code: ClassVar[str]
    default_text: ClassVar[str] = ""

    def __init__(self, text: str = "") -> None:
        super().__init__(text or self.default_text)


class BadRequest(ApiError):
    status, code = 400, "BAD_REQUEST"


class Unauthorized(ApiError):
    status, code = 401, "UNAUTHORIZED"
    default_text = "The bearer token is invalid, expired or revoked."


class AccessDenied(ApiError):
    status, code = 403, "ACCESS_DENIED"
    default_text = "Access denied. Log in as a user who may view this session."


class LoginRequired(AccessDenied):
    """The caller is anonymous, so logging in may help."""


class RefusedByDrupal(AccessDenied):
    default_text = "Access denied. Drupal does not let this caller view the session."

    def __init__(self, drupal_status: int = 0, challenge: str = "") -> None:
        super().__init__("The site asks for a password, or another token." if challenge else "")
        self.drupal_status, self.challenge = drupal_status, challenge


class HiddenMessages(AccessDenied):
    default_text = (
        "Access denied. Drupal may hide or reword messages of this session, so only Drupal's own"
        " poll can show it."
    )


class NotFound(ApiError):
    status, code = 404, "NOT_FOUND"


class DeleteDisabled(ApiError):
    status, code = 405, "METHOD_NOT_ALLOWED"
    default_text = "Deleting is off. Set FLOWDROP_WRITE_DATABASE_URL to turn it on."


class Conflict(ApiError):
    status, code = 409, "CONFLICT"


class RequestTooLarge(ApiError):
    status, code = 413, "REQUEST_TOO_LARGE"
    default_text = "The request's body is too large. No route here reads one."


class WrongHost(ApiError):
    status, code = 421, "MISDIRECTED_REQUEST"
    default_text = "This sidecar serves another site. Its hosts are the `urls` of its site file."


class FallBack(ApiError):
    """No failure: the proxy asks Drupal instead. The text is the reason, for the metric."""

    status, code = 424, "HANDED_OVER"


class TooManyListeners(ApiError):
    status, code = 429, "TOO_MANY_LISTENERS"
    default_text = "This user has too many streams and long polls open. Close some."


class ClientGone(ApiError):
    """Only the log sees this status, which is nginx's for the same case."""

    status, code = 499, "CLIENT_GONE"
    default_text = "The connection was closed before the answer, so nothing was done."


class InternalError(ApiError):
    status, code = 500, "INTERNAL_ERROR"
    default_text = "Internal error. The log has details under this response's X-Request-ID."


class PageTooLarge(ApiError):
    status, code = 500, "PAGE_TOO_LARGE"


class LiveUnsupported(ApiError):
    status, code = 501, "LIVE_UNSUPPORTED"
    default_text = "This worker class cannot keep connections open. Run `flowdrop-sidecar serve`."


class Maintenance(ApiError):
    status, code = 503, "MAINTENANCE"
    default_text = "The site is in maintenance mode. Try again later."


class Busy(ApiError):
    status, code = 503, "BUSY"


class DatabaseUnavailable(ApiError):
    status, code = 503, "UNAVAILABLE"
    default_text = "The database is unavailable. Try again shortly."


class DrupalUnavailable(ApiError):
    status, code = 503, "UNAVAILABLE"
    default_text = "Drupal has not confirmed that this caller may read. Try again shortly."


class DatabaseMisconfigured(ApiError):
    status, code = 503, "UNAVAILABLE"
    default_text = (
        "The database's grants, tables or settings do not fit the sidecar."
        " The operator can find the cause with `flowdrop-sidecar doctor`."
    )


class FilterError(Exception):
    """A history filter's value is invalid. `name` is the filter, and the text says what to do."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text)
        self.name = name
