// Scores a stdio server with the official suite, which speaks only HTTP: conformance.mjs REVISION PROGRAM ARGS…
// Prints each check's status as JSON. The bridge checks no headers, so those checks fail for every server alike.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

const [revision, program, ...args] = process.argv.slice(2);
const event = (stream, message) => stream?.write(`data: ${JSON.stringify(message)}\n\n`);
const STATUS = { "-32601": 404, "-32021": 400, "-32022": 400 };
const SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId";

class Server {
  open = new Map();
  lastId = 0;
  constructor() {
    this.child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
    this.ended = once(this.child, "close");
    createInterface(this.child.stdout).on("line", (line) => this.hear(JSON.parse(line)));
  }
  send = (message) => this.child.stdin.writable && this.child.stdin.write(JSON.stringify(message) + "\n");
  stream(response) {
    if (response && !response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    return response;
  }
  hear(message) {
    if (message.method) {
      const meta = message.params?._meta;
      const own = this.open.get(meta?.[SUBSCRIPTION]);
      if (own) meta[SUBSCRIPTION] = own.id;
      const latest = [...this.open.values()].findLast(({ method }) => method !== "subscriptions/listen");
      return event(this.stream((own ?? latest)?.response ?? this.listener), message);
    }
    const { id, response } = this.open.get(message.id) ?? {};
    if (!this.open.delete(message.id)) return;
    if (response.headersSent) return event(response, { ...message, id }), response.end();
    const status = (revision >= "2026" && STATUS[message.error?.code]) || 200;
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify({ ...message, id }));
  }
}

const servers = new Map();
const bridge = createServer(async (request, response) => {
  const message = request.method === "POST" ? await json(request).catch(() => ({})) : {};
  const isFirst = message.method === "initialize" && revision < "2026";
  const session = isFirst ? randomUUID() : (request.headers["mcp-session-id"] ?? "");
  if (isFirst || (!session && !servers.has(session))) servers.set(session, new Server());
  const server = servers.get(session);
  if (!server?.child.stdin.writable) return response.writeHead(404).end();
  if (session) response.setHeader("mcp-session-id", session);
  if (request.method === "DELETE" && session) return server.child.stdin.end(), response.end();
  if (request.method === "GET" && session) return (server.listener = server.stream(response));
  if (!message.jsonrpc) return response.writeHead(405).end();
  if (!message.method || message.id === undefined) return server.send(message), response.writeHead(202).end();
  const id = ++server.lastId;
  server.open.set(id, { id: message.id, method: message.method, response });
  response.on("close", () => {
    if (server.open.delete(id)) server.send({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: id } });
  });
  server.send({ ...message, id });
});
await once(bridge.listen(0, "127.0.0.1"), "listening");

const results = mkdtempSync("../results-");
const suite = new URL("node_modules/@modelcontextprotocol/conformance/dist/index.js", import.meta.url).pathname;
const url = `http://127.0.0.1:${bridge.address().port}/mcp`;
const options = ["server", "--url", url, "--requirements", revision, "--timeout", "120000", "-o", results];
await once(spawn(process.execPath, [suite, ...options], { stdio: "ignore" }), "close");
const checks = {};
for (const dir of readdirSync(results)) {
  const scenario = dir.replace(/^server-|-\d{4}-.*$/g, "");
  for (const { id, status } of JSON.parse(readFileSync(`${results}/${dir}/checks.json`))) {
    if (status !== "INFO") (checks[`${scenario}/${id}`] ??= []).push(status);
  }
}
console.log(JSON.stringify(checks));
for (const server of servers.values()) server.child.stdin.end();
await Promise.race([Promise.all([...servers.values()].map((server) => server.ended)), new Promise((done) => setTimeout(done, 5000))]);
for (const server of servers.values()) server.child.kill();
process.exit();
