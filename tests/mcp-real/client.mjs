// Drives a server with the official TypeScript client: client.mjs MODE CALLS PROGRAM ARGS…
// Prints what it saw as JSON, in the same shape as client.py.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, calls, command, ...args] = process.argv.slice(2);
const seen = { asked: [], progress: 0, results: [] };
const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: mode === "legacy" ? mode : "auto" } };
const client = new Client({ name: "test", version: "1" }, options);
client.setRequestHandler("elicitation/create", ({ params }) => {
  seen.asked.push(params.message);
  return params.message.startsWith("toprope:") ? { action: "accept", content: { approve: true } } : { action: "decline" };
});
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
seen.version = client.getNegotiatedProtocolVersion();
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
for (const [name, input] of JSON.parse(calls)) {
  if (name === "resources/read") {
    seen.results.push((await client.readResource(input)).contents[0].text);
  } else if (name === "prompts/get") {
    seen.results.push((await client.getPrompt(input)).messages[0].content.text);
  } else {
    const result = await client.callTool({ name, arguments: input }, { onprogress: () => seen.progress++ });
    seen.results.push((result.isError ? "error: " : "") + result.content.map((block) => block.text ?? block.type).join("\n"));
  }
}
await client.close();
console.log(JSON.stringify(seen));
