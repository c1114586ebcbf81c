"""An OTLP/HTTP receiver that parses each request strictly with the official definitions, and notes what it takes.

Usage: collector.py DIRECTORY [CERTIFICATE KEY]. It writes `port` and `taken` there. Each line of `script`, if there is
one, is the status and body of one answer, or `drop`. After those it accepts.
"""

import base64
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

directory = Path(sys.argv[1])


def rebase_ids(fields):
    """OTLP's JSON differs from protobuf's in spelling these two in hexadecimal."""
    for name, size in ("traceId", 16), ("spanId", 8):
        if name in fields:
            raw = bytes.fromhex(fields[name])
            assert len(raw) == size
            fields[name] = base64.b64encode(raw).decode()
    return fields


def plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/logs" and self.headers["Content-Type"] == "application/json"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])), object_hook=rebase_ids)
        request = json_format.ParseDict(body, ExportLogsServiceRequest())
        script = directory / "script"
        answer, *rest = (script.read_text().splitlines() if script.exists() else []) or ["200 {}"]
        script.write_text("\n".join(rest))
        if answer == "drop":
            return
        if answer == "200 {}":
            self.take(request)
        status, text = answer.split(" ", 1)
        self.send_response(int(status))
        self.end_headers()
        self.wfile.write(text.encode())

    def take(self, request):
        (resource,) = request.resource_logs
        (scope,) = resource.scope_logs
        with open(directory / "taken", "a") as taken:
            for record in scope.log_records:
                fields = {"body": record.body.string_value, "event": record.event_name, "time": record.time_unix_nano}
                fields |= {"severity": record.severity_number, "trace": record.trace_id.hex(), "key": self.headers["X-Key"]}
                print(json.dumps(fields | plain(resource.resource.attributes) | plain(record.attributes)), file=taken)


server = HTTPServer(("127.0.0.1", 0), Receiver)
if len(sys.argv) > 2:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[2:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
(directory / "taken").touch()
(directory / "port").write_text(str(server.server_port))
print("ready", flush=True)
server.serve_forever()
