"""An npm registry under /npm/ and a Python index under /simple/, from the directory that is its argument."""
import base64, glob, hashlib, http.server, io, json, os, re, sys, tarfile

os.chdir(sys.argv[1])
files, versions = {}, {}
for place in filter(None, json.load(open("packages/package-lock.json"))["packages"]):
    manifest, archive = json.load(open(f"packages/{place}/package.json")), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        tar.add(f"packages/{place}", "package", filter=lambda entry: None if "/node_modules" in entry.name else entry)
    path = "/files/{name}-{version}.tgz".format(**manifest)
    files[path] = archive.getvalue()
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(files[path]).digest()).decode()
    manifest["dist"] = {"tarball": "@ORIGIN@" + path, "integrity": integrity}
    versions.setdefault(manifest["name"], {})[manifest["version"]] = manifest
for name, known in versions.items():
    times = {version: "2025-01-01T00:00:00.000Z" for version in known}
    files[f"/npm/{name}"] = json.dumps({"name": name, "dist-tags": {"latest": max(known)}, "versions": known, "time": times})
for wheel in glob.glob("wheels/*.whl"):
    name = os.path.basename(wheel)
    files[f"/{wheel}"] = open(wheel, "rb").read()
    files["/simple/%s/" % re.sub("[_.]", "-", name.split("-")[0]).lower()] = f'<a href="/{wheel}">{name}</a>'


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = files.get(self.path.replace("%2f", "/").replace("%2F", "/"), b"")
        self.body = body.replace("@ORIGIN@", "http://" + self.headers["Host"]).encode() if isinstance(body, str) else body
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html" if self.path.startswith("/simple/") else "application/json")
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer.request_queue_size = 128
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
print("ready", flush=True)
server.serve_forever()
