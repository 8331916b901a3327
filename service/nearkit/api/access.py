"""Who may ask what, decided from the headers alone."""

import functools
import hmac
import re

from nearkit.api.options import Options, is_loopback
from nearkit_client.errors import Forbidden, Unauthorized

Headers = dict[bytes, bytes]
_PUBLIC = frozenset({"/", "/docs", "/healthz", "/readyz", "/openapi.json"})
_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([\w.-]+))(?::\d+)?")


def _shown(header: bytes) -> str:
    return header[:200].decode("ascii", "replace")


class Access:
    def __init__(self, options: Options) -> None:
        self._keyed = options.keyed
        self._full_key, self._read_key = options.api_key.encode(), options.read_only_api_key.encode()
        self._hosts = {host.lower() for host in options.allowed_hosts}
        self.origins = {origin.lower().rstrip("/").encode() for origin in options.cors_origins}
        self._is_ours = functools.lru_cache(64)(self._knows_host)

    def check(self, path: str, headers: Headers, only_reads: bool) -> None:
        public = path in _PUBLIC or path.startswith("/static/")
        if not self._keyed:
            self._keep_pages_out(headers, public)
        elif not public:
            self._check_key(headers.get(b"authorization", b""), only_reads)

    def _check_key(self, authorization: bytes, only_reads: bool) -> None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not (key := key.strip()):
            raise Unauthorized("this server needs a key; send it as 'Authorization: Bearer <key>'")
        may_write, may_read = (
            hmac.compare_digest(self._full_key, key),
            hmac.compare_digest(self._read_key, key),
        )
        if not (may_write or may_read):
            raise Unauthorized("the key is wrong; send one of those that the server was started with")
        if not (may_write or only_reads):
            raise Forbidden("the read-only key changes nothing; use the full key")

    def _knows_host(self, header: bytes) -> bool:
        host = header.decode("latin-1").lower()
        if not (found := _HOST.fullmatch(host)):
            return False
        return is_loopback(found[1] or found[2]) or host in self._hosts or found[2] in self._hosts

    def _keep_pages_out(self, headers: Headers, public: bool) -> None:
        """Any web page can send to loopback, or point its own name there; the browser's headers tell."""
        host = headers.get(b"host", b"localhost")
        if not self._is_ours(host):
            raise Forbidden(
                f"Host: {_shown(host)} is not a name of this server; "
                "start it with --allowed-host for that name, or with a key"
            )
        if (origin := headers.get(b"origin")) is not None:
            site = origin.lower().partition(b"://")[2]
            if site != host.lower() and origin not in self.origins and _shown(site) not in self._hosts:
                raise Forbidden(
                    f"Origin: pages from {_shown(origin)} may not use this server; "
                    "start it with --cors-origin for that origin"
                )
        elif not public and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            raise Forbidden("Sec-Fetch-Site: pages from other sites may not use this server")
