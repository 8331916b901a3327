"""Exits with 0 if the server in this container is ready."""

import http.client
import os
import ssl
import sys

listening = os.environ.get("NEARKIT_HOST") or "127.0.0.1"
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listening, listening)
port = int(os.environ.get("NEARKIT_PORT") or 7878)

server = http.client.HTTPConnection(host, port, timeout=5)
if os.environ.get("NEARKIT_TLS_CERT"):
    # The certificate is for the server's public name, and nothing secret is sent.
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    server = http.client.HTTPSConnection(host, port, timeout=5, context=anyone)

try:
    server.request("GET", "/readyz")
    status = server.getresponse().status
except OSError as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(0 if status == 200 else f"/readyz gave {status}")
