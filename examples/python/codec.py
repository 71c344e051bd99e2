"""Encrypts payloads with AES-GCM: in this process for Python, and over HTTP for Slipway's workers.

    export CODEC_KEY=$(openssl rand -base64 32)
    export TEMPORAL_CODEC_AUTH="Bearer $(openssl rand -hex 16)"
    python codec.py 8081

It listens on loopback, since what it is sent is plain. Run one beside each worker, with the same
key, and give the worker TEMPORAL_CODEC_AUTH and TEMPORAL_CODEC_ENDPOINT=http://127.0.0.1:8081.
"""

import base64
import hmac
import os
import sys
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)

ENCODING = b"binary/encrypted"
NONCE_BYTES = 12


def required(variable: str) -> str:
    return os.environ.get(variable, "").strip() or sys.exit(f"set {variable}; codec.py says how")


class Codec(PayloadCodec):
    def __init__(self) -> None:
        try:
            self.cipher = AESGCM(base64.b64decode(required("CODEC_KEY"), validate=True))
        except ValueError:
            sys.exit("CODEC_KEY is not an AES key in base64")

    def encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(NONCE_BYTES)
        sealed = self.cipher.encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": ENCODING}, data=nonce + sealed)

    def decrypt(self, payload: Payload) -> Payload:
        # Runs from before the codec have plain payloads.
        if payload.metadata.get("encoding") != ENCODING:
            return payload
        nonce, sealed = payload.data[:NONCE_BYTES], payload.data[NONCE_BYTES:]
        return Payload.FromString(self.cipher.decrypt(nonce, sealed, None))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self.encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self.decrypt(payload) for payload in payloads]


def data_converter() -> DataConverter:
    # A failure's message names objects, and by default no codec sees it.
    failures = DefaultFailureConverterWithEncodedAttributes
    return DataConverter(payload_codec=Codec(), failure_converter_class=failures)


def serve(port: int) -> None:
    """Speaks Temporal's remote codec protocol."""
    codec, authorization = Codec(), required("TEMPORAL_CODEC_AUTH").encode()
    conversions = {"/encode": codec.encrypt, "/decode": codec.decrypt}

    class Handler(BaseHTTPRequestHandler):
        # A worker calls for every payload, so connections stay open and replies go out at once.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            # With the body unread, a refusal would reset the connection, as an outage does.
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            # Otherwise any program on this machine could have a history decrypted.
            offered = self.headers.get("Authorization", "").encode()
            if not hmac.compare_digest(offered, authorization):
                return self.send_error(HTTPStatus.UNAUTHORIZED)
            if self.path not in conversions:
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                given = json_format.Parse(body, Payloads()).payloads
                converted = Payloads(payloads=map(conversions[self.path], given))
            except (ValueError, json_format.ParseError, InvalidTag):
                return self.send_error(HTTPStatus.BAD_REQUEST)
            reply = json_format.MessageToJson(converted, indent=None).encode()
            self.send_response_only(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", port), Handler) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]) if len(sys.argv) > 1 else 8081)
