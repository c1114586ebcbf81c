// A server with the tools, resources and prompts that the conformance suite's scenarios describe, in both eras.
import { createInterface } from "node:readline";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const notify = (method, params) => send({ method: `notifications/${method}`, params });
const pause = () => new Promise((done) => setTimeout(done, 50));
const fault = (code, message, data) => { throw { code, message, data }; };
const META = "io.modelcontextprotocol/";

const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" };
const resource = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "A resource" } });
const content = (...blocks) => ({ content: blocks });
const form = (properties) => ({ method: "elicitation/create", params: { message: "Fill this in", requestedSchema: { type: "object", properties } } });
const name = form({ name: { type: "string" } });
const sample = { method: "sampling/createMessage", params: { messages: [{ role: "user", content: text("Hello") }], maxTokens: 100 } };
const roots = { method: "roots/list", params: {} };

const asked = new Map();
const ask = (request) => new Promise((done) => send({ id: asked.set(asked.size, done).size - 1, ...request })).then((answer) => content(text(JSON.stringify(answer))));
const more = (inputRequests, requestState) => ({ resultType: "input_required", inputRequests, requestState });
const needing = (wanted, state, done = content(text("state-ok"))) => ({ inputResponses, requestState }) => {
  if (requestState !== undefined && requestState !== state) fault(-32602, "That state is not this server's");
  return Object.keys(wanted).every((key) => typeof inputResponses?.[key] === "object") ? done : more(wanted, state);
};
const thrice = (tell) => async (params) => {
  for (const step of [0, 50, 100]) await pause(tell(step, params));
  return content(text("Done"));
};
const choices = [{ const: "a", title: "A" }, { const: "b", title: "B" }];

const tools = {
  simple_text: () => content(text("Hello")),
  image_content: () => content(image),
  audio_content: () => content({ type: "audio", mimeType: "audio/wav", data: "UklGRg==" }),
  embedded_resource: () => content(resource("test://embedded-resource")),
  multiple_content_types: () => content(text("Several"), image, resource("test://mixed-content-resource")),
  error_handling: () => ({ ...content(text("It failed")), isError: true }),
  tool_with_logging: thrice((step) => notify("message", { level: "info", data: `Step ${step}` })),
  tool_with_progress: thrice((progress, { _meta }) => notify("progress", { progressToken: _meta?.progressToken, progress, total: 100 })),
  logging_tool: () => content(text("Nothing is logged unasked")),
  sampling: () => ask(sample),
  elicitation: () => ask(name),
  elicitation_sep1034_defaults: () => ask(form({
    name: { type: "string", default: "John Doe" }, age: { type: "integer", default: 30 }, score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" }, verified: { type: "boolean", default: true },
  })),
  elicitation_sep1330_enums: () => ask(form({
    untitledSingle: { type: "string", enum: ["a", "b"] }, titledSingle: { type: "string", oneOf: choices },
    legacyEnum: { type: "string", enum: ["a", "b"], enumNames: ["A", "B"] },
    untitledMulti: { type: "array", items: { type: "string", enum: ["a", "b"] } }, titledMulti: { type: "array", items: { anyOf: choices } },
  })),
  missing_capability: () => fault(-32021, "It needs sampling", { requiredCapabilities: { sampling: {} } }),
  streaming_elicitation: needing({ user_name: name }),
  trigger_tool_change: () => changed("tools"),
  trigger_prompt_change: () => changed("prompts"),
  input_required_result_elicitation: needing({ user_name: name }),
  input_required_result_sampling: needing({ capital_question: sample }),
  input_required_result_list_roots: needing({ client_roots: roots }),
  input_required_result_request_state: needing({ confirm: name }, "one"),
  input_required_result_tampered_state: needing({ confirm: name }, "sealed"),
  input_required_result_multiple_inputs: needing({ user_name: name, greeting: sample, client_roots: roots }, "all"),
  input_required_result_capabilities: needing({ greeting: sample }),
  input_required_result_multi_round: ({ requestState }) =>
    ({ undefined: more({ step1: name }, "first"), first: more({ step2: name }, "second") })[requestState] ?? content(text("Done")),
};
const messages = (...blocks) => ({ messages: blocks.map((content) => ({ role: "user", content })) });
const prompts = {
  simple_prompt: () => messages(text("Hello")),
  prompt_with_arguments: (params) => messages(text(JSON.stringify(params.arguments))),
  prompt_with_embedded_resource: (params) => messages(resource(params.arguments.resourceUri)),
  prompt_with_image: () => messages(image),
  input_required_result_prompt: needing({ user_context: name }, undefined, messages(text("Hello"))),
};
const resources = {
  "test://static-text": { mimeType: "text/plain", text: "Text" },
  "test://static-binary": { mimeType: "image/png", blob: image.data },
  "test://template/123/data": { mimeType: "application/json", text: '{"id":"123"}' },
};

const listeners = new Map();
function changed(list) {
  for (const [id, wanted] of listeners) if (wanted[`${list}ListChanged`]) notify(`${list}/list_changed`, { _meta: { [`${META}subscriptionId`]: id } });
  return content(text("Changed"));
}
const listed = (all) => Object.keys(all).map((name) => ({ name: `test_${name}`, description: "For the suite" }));
const pick = (all) => (params) => (all[params.name?.slice(5)] ?? fault(-32602, `No ${params.name}`))(params);
const capabilities = { tools: { listChanged: true }, prompts: { listChanged: true }, resources: { subscribe: true }, logging: {}, completions: {} };
const serverInfo = { name: "fixture", version: "1" };
const cached = {
  "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities }),
  "tools/list": () => ({ tools: listed(tools).map((tool) => ({ ...tool, inputSchema: { type: "object" } })) }),
  "prompts/list": () => ({ prompts: listed(prompts) }),
  "resources/list": () => ({ resources: Object.keys(resources).map((uri) => ({ uri, name: uri, description: "For the suite" })) }),
  "resources/templates/list": () => ({ resourceTemplates: [{ uriTemplate: "test://template/{id}/data", name: "data" }] }),
  "resources/read": ({ uri }) => ({ contents: [{ uri, ...(resources[uri] ?? fault(-32602, "No such resource", { uri })) }] }),
};
const shared = { ...cached, "tools/call": pick(tools), "prompts/get": pick(prompts), "completion/complete": () => ({ completion: { values: [] } }) };
const legacy = { initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities, serverInfo }), ...shared };
for (const method of ["ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"]) legacy[method] = () => ({});

createInterface(process.stdin).on("line", async (line) => {
  const { id, method, params = {}, result } = JSON.parse(line);
  const version = params._meta?.[`${META}protocolVersion`];
  if (!method) return asked.get(id)?.(result);
  if (id === undefined) return listeners.delete(params.requestId);
  if (method === "subscriptions/listen") {
    listeners.set(id, params.notifications);
    return notify("subscriptions/acknowledged", { notifications: params.notifications, _meta: { [`${META}subscriptionId`]: id } });
  }
  try {
    if (version && version !== "2026-07-28") fault(-32022, "Unsupported", { requested: version, supported: ["2026-07-28"] });
    const answer = await ((version ? shared : legacy)[method] ?? fault(-32601, "No such method"))(params);
    const modern = { resultType: "complete", _meta: { [`${META}serverInfo`]: serverInfo }, ...(cached[method] && { ttlMs: 0, cacheScope: "private" }) };
    send({ id, result: { ...(version && modern), ...answer } });
  } catch ({ code = -32603, message, data }) {
    send({ id, error: { code, message, data } });
  }
});
