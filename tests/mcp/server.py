"""A scripted MCP server for both eras. Its tools are in tools.json, which it reads afresh for each list.

With a port file as its argument it speaks HTTP on loopback, and needs the bearer token in $WANTED if that is set.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

lock, heard, waiting = threading.Lock(), [], {}


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def call(request, send):
    params = request["params"]
    name, given = params["name"], params.get("arguments", {})
    if name == "heard":
        return text(json.dumps(heard))
    if name == "give":
        return given["result"]
    if name == "read_file":
        return text(open(given["path"]).read())
    if name == "write_file":
        return text(str(open(given["path"], "w").write(given["content"])))
    if name == "env":
        return text(os.environ.get(given["name"], "unset"))
    if name == "print":
        line = open("line").read().replace("ID", json.dumps(request["id"]))
        with lock:
            print(line, flush=True)
    if name == "crash":
        print("out of cheese", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "wait":
        done = waiting[request["id"]] = threading.Event()
        progress = {"progressToken": params.get("_meta", {}).get("progressToken"), "progress": 1}
        send({"method": "notifications/progress", "params": progress})
        done.wait()
    if name == "release":
        for done in waiting.values():
            done.set()
    if name == "change":
        send({"method": "notifications/tools/list_changed"})
    if name == "more" and "requestState" not in params:
        wanted = {"where": {"method": "roots/list"}}
        return {"resultType": "input_required", "inputRequests": wanted, "requestState": "step 1"}
    if name == "more":
        return text(json.dumps([params["requestState"], params["inputResponses"]]))
    return text(json.dumps(given))


def answer(request, send):
    method = request.get("method")
    heard.append(request.get("params", {}).get("name", method))
    if "id" not in request or not method:
        return
    if method == "initialize":
        info = {"name": "mock", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "tools/list":
        tools, start = json.load(open("tools.json")), int(request.get("params", {}).get("cursor", 0))
        result = {"tools": tools[start : start + 10], **({"nextCursor": str(start + 10)} if tools[start + 10 :] else {})}
    elif method == "tools/call":
        try:
            result = call(request, send)
        except OSError as error:
            result = text(str(error), isError=True)
    else:
        result = {"method": method, "got": request.get("params")}
    send({"id": request["id"], "result": result})


def write(message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "WANTED" in os.environ and self.headers["Authorization"] != "Bearer " + os.environ["WANTED"]:
            return self.send_error(401)
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", "text/event-stream")
        if request.get("method") == "initialize":
            self.send_header("Mcp-Session-Id", "s1")
        self.end_headers()
        if request.get("params", {}).get("name") == "headers":
            request["params"]["arguments"] = {name.lower(): value for name, value in self.headers.items()}
        answer(request, lambda message: self.wfile.write(b"data: %s\r\n\r\n" % json.dumps({"jsonrpc": "2.0", **message}).encode()))


if sys.argv[1:]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with open(sys.argv[1], "w") as file:
        print(server.server_port, file=file)
    server.serve_forever()
for line in sys.stdin:
    request = json.loads(line)
    if request.get("params", {}).get("name") == "wait":
        threading.Thread(target=answer, args=(request, write)).start()
    else:
        answer(request, write)
