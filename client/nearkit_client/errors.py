"""The errors that nearkit raises, the same over HTTP and embedded."""


class NearkitError(Exception):
    """`detail` names the cause. For a split call, `stored` counts the items that went in."""

    code = "internal"
    status = 500

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail
        self.stored = 0


class Unauthorized(NearkitError):
    code, status = "unauthorized", 401


class Forbidden(NearkitError):
    code, status = "forbidden", 403


class NotFound(NearkitError):
    code, status = "not_found", 404


class CollectionNotFound(NotFound):
    code = "collection_not_found"


class ItemNotFound(NotFound):
    code = "item_not_found"


class Conflict(NearkitError):
    code, status = "conflict", 409


class TooLarge(NearkitError):
    code, status = "too_large", 413


class Invalid(NearkitError, ValueError):
    code, status = "invalid", 422


class Unavailable(NearkitError):
    code, status = "unavailable", 503


class Busy(Unavailable):
    code = "busy"


class Timeout(NearkitError):
    code, status = "timeout", 504


class DiskFull(NearkitError):
    code, status = "disk_full", 507


# For raising again an error that arrived as its code and detail.
BY_CODE: dict[str, type[NearkitError]] = {
    kind.code: kind for kind in list(globals().values()) if hasattr(kind, "code")
}


def shown(text: str) -> str:
    """Short, and safe to put in a message."""
    return text[:80].encode(errors="backslashreplace").decode()
