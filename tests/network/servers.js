// A name server, web servers, a corporate proxy and a few sockets. They write what they hear to `log`.
const fs = require("fs"), net = require("net"), http = require("http"), zlib = require("zlib");
const log = (line) => fs.appendFileSync("log", line + "\n");
const pause = () => new Promise((done) => setTimeout(done, 2));
process.stdin.on("end", () => process.exit()).resume();
process.on("uncaughtException", (error) => log(`error ${error}`));

const names = require("dgram").createSocket("udp4").on("message", (query, asker) => {
  const end = query.indexOf(0, 12) + 5;
  const name = query.toString("latin1", 13, end - 5).replace(/[\0-\x1f]/g, ".");
  log(`dns ${name}`);
  const known = !name.startsWith("far."), answers = known && query[end - 3] == 1;
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, ...(name.startsWith("mirror.") ? [10, 9, 0, 1] : [203, 0, 113, 1])];
  const head = [query[0], query[1], 0x81, known ? 0x80 : 0x83, 0, 1, 0, +answers, 0, 0, 0, 0];
  names.send(Buffer.from([...head, ...query.subarray(12, end), ...(answers ? record : [])]), asker.port, asker.address);
});

function git(request, response, url) {
  if (request.headers.authorization != "Basic " + btoa("x-access-token:FAKE-TOKEN-1")) return response.writeHead(401).end();
  const env = {
    PATH: process.env.PATH, GIT_PROJECT_ROOT: process.cwd(), GIT_HTTP_EXPORT_ALL: "1", REMOTE_USER: "test",
    PATH_INFO: url.pathname, QUERY_STRING: url.search.slice(1), REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers["content-type"] ?? "",
  };
  const backend = require("child_process").execFile("git", ["http-backend"], { env, encoding: "buffer" }, (_, output) => {
    const type = output.toString().match(/Content-Type: (\S+)/)[1];
    response.writeHead(200, { "content-type": type }).end(output.subarray(output.indexOf("\r\n\r\n") + 4));
  });
  request.pipe(backend.stdin);
}

const block = Buffer.alloc(1 << 20, "x");
async function answer(request, response) {
  const url = new URL(request.url, `https://${request.headers[":authority"] ?? request.headers.host}`);
  const sent = request.headers.authorization ?? "nothing", echo = `got ${sent}.`;
  if (url.pathname == "/quiet") return response.end("ok");
  log(`${request.method} ${url.hostname}${url.pathname} ${sent}`);
  if (url.pathname.startsWith("/app.git")) return git(request, response, url);
  for await (const _ of request);
  const packed = (coding, pack) => response.writeHead(200, { "content-encoding": coding }).end(pack(echo));
  switch (url.pathname) {
    case "/echo": return response.writeHead(200, { "x-echo": sent }).end(echo);
    case "/name": return response.writeHead(200, { [`x-${sent.split(" ").pop()}`]: "1", "x-plain": "1" }).end(Buffer.from(sent).toString("base64url"));
    case "/gzip": return packed("gzip", zlib.gzipSync);
    case "/brotli": return packed("br", zlib.brotliCompressSync);
    case "/redirect": return response.writeHead(302, { location: "https://b.example.test/" }).end();
    case "/endless": return response.write("first\n");
    case "/drip":
      for (const letter of echo) response.write(letter), await pause();
      return response.end();
    case "/big":
      for (let left = url.search.slice(1); left > 0; left--) await new Promise((done) => response.write(block, done));
      return response.end();
  }
  const file = `www${url.pathname}`.replace(/\/$/, "/index.html");
  if (fs.existsSync(file)) return response.writeHead(200, { "content-type": "text/html" }).end(fs.readFileSync(file));
  response.writeHead(200, { "content-type": "text/plain" }).end(`hello from ${url.hostname}`);
}

// Sends the credentials back in two fragments.
function websocket(request, socket) {
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = require("crypto").createHash("sha1").update(key).digest("base64");
  socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  const frame = (first, text) => Buffer.from([first, text.length, ...Buffer.from(text)]);
  const echo = `got ${request.headers.authorization}.`;
  socket.once("data", () => socket.write(Buffer.concat([frame(1, echo.slice(0, -6)), frame(0x80, echo.slice(-6))])));
}

const proxy = http.createServer((request, response) => response.end(`proxied ${request.url}`));
proxy.on("connect", (request, client) => {
  log(`proxy ${request.url} ${request.headers["proxy-authorization"]}`);
  const server = net.connect(443, "203.0.113.1", () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
  client.pipe(server).pipe(client);
});

const identity = { key: fs.readFileSync("server.key"), cert: fs.readFileSync("server.pem"), allowHTTP1: true };
const greeter = () => net.createServer((socket) => socket.end("greetings\n"));
const servers = [
  [require("http2").createSecureServer(identity, answer).on("upgrade", websocket), 443],
  [require("https").createServer(identity, answer), 8443],
  [http.createServer(answer), 80],
  [http.createServer(answer), 5001],
  [http.createServer(answer), 5002],
  [http.createServer(answer), "granted.sock"],
  [http.createServer(answer), "other.sock"],
  [greeter(), 2525],
  [proxy, 3128],
];
const listening = servers.map(([server, at]) => new Promise((done) => server.listen(at, done)));
Promise.all([...listening, new Promise((done) => names.bind(53, done))]).then(() => console.log("ready"));
