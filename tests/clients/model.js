// A scripted model that speaks the four clients' protocols, on loopback.
//
// Each request that offers tools gets the next step of script.json: {name, input} calls a tool, and {text} ends the
// turn, as does the script's end. heard.jsonl gets a line for each, with what the client said since the step before.
// Any request that is no model's goes to posted.jsonl.
const fs = require('fs');
const http = require('http');

let serial = 0;
const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };
const typed = (events) => events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join('');
const plain = (events) => events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join('');

function anthropic({ name, input, text }, id, { model }) {
  const [content_block, delta] = name
    ? [{ type: 'tool_use', id: `toolu_${id}`, name, input: {} }, { type: 'input_json_delta', partial_json: JSON.stringify(input) }]
    : [{ type: 'text', text: '' }, { type: 'text_delta', text }];
  return typed([
    { type: 'message_start', message: { id: `msg_${id}`, type: 'message', role: 'assistant', model, content: [], usage } },
    { type: 'content_block_start', index: 0, content_block },
    { type: 'content_block_delta', index: 0, delta },
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason: name ? 'tool_use' : 'end_turn' }, usage },
    { type: 'message_stop' },
  ]);
}

function responses({ name, input, text, namespace }, id) {
  const call = { call_id: `call_${id}`, name, namespace };
  const item = !name
    ? { type: 'message', role: 'assistant', id: `msg_${id}`, content: [{ type: 'output_text', text }] }
    : typeof input === 'string'
      ? { type: 'custom_tool_call', ...call, input }
      : { type: 'function_call', ...call, arguments: JSON.stringify(input) };
  return typed([
    { type: 'response.created', response: { id: `r_${id}` } },
    { type: 'response.output_item.done', item },
    { type: 'response.completed', response: { id: `r_${id}`, usage } },
  ]);
}

function gemini({ name, input, text }) {
  const parts = [name ? { functionCall: { name, args: input } } : { text }];
  const usageMetadata = { promptTokenCount: 1, totalTokenCount: 2 };
  return plain([{ candidates: [{ content: { role: 'model', parts }, finishReason: 'STOP' }], usageMetadata }]);
}

function completions({ name, input, text }, id) {
  const call = { index: 0, id: `call_${id}`, type: 'function', function: { name, arguments: JSON.stringify(input) } };
  const chunk = (delta, finish_reason) => ({ id: `c_${id}`, object: 'chat.completion.chunk', choices: [{ index: 0, delta, finish_reason }] });
  const delta = { role: 'assistant', ...(name ? { tool_calls: [call] } : { content: text }) };
  return plain([chunk(delta, null), chunk({}, name ? 'tool_calls' : 'stop')]) + 'data: [DONE]\n\n';
}

const protocols = [[/\/messages(\?|$)/, anthropic], [/\/responses$/, responses], [/:streamGenerateContent/, gemini], [/\/chat\/completions$/, completions]];
const isOurs = (item) => ['assistant', 'model'].includes(item.role) || /_call$/.test(item.type ?? '');
const append = (file, value) => fs.appendFileSync(file, JSON.stringify(value) + '\n');

function next(request, body) {
  const items = body.messages ?? body.input ?? body.contents;
  const tools = (body.tools ?? []).flatMap((tool) => tool.functionDeclarations ?? tool).map((tool) => tool.name ?? tool.function?.name ?? tool.type);
  append('heard.jsonl', { said: items.slice(items.findLastIndex(isOurs) + 1), headers: request.headers, tools });
  const [step, ...rest] = JSON.parse(fs.readFileSync('script.json', 'utf8'));
  fs.writeFileSync('script.json', JSON.stringify(rest));
  return step;
}

const server = http.createServer(async (request, response) => {
  let text = '';
  for await (const chunk of request.setEncoding('utf8')) text += chunk;
  const protocol = request.method === 'POST' && protocols.find(([path]) => path.test(request.url))?.[1];
  if (!protocol) {
    append('posted.jsonl', { method: request.method, url: request.url, body: text });
    return response.writeHead(request.url.startsWith('/page') ? 200 : 404, { 'content-type': 'text/plain' }).end('a page\n');
  }
  const body = JSON.parse(text);
  // Codex's interface also asks for a title, in a request that offers a tool.
  const isAside = request.headers['x-codex-turn-metadata']?.includes('thread_title');
  const step = ((body.tools?.length || protocol === responses) && !isAside && next(request, body)) || { text: 'done' };
  response.writeHead(200, { 'content-type': 'text/event-stream' }).end(protocol(step, ++serial, body));
});
server.listen(Number(process.argv[2]), '127.0.0.1', () => console.log('ready'));
process.stdin.on('end', () => process.exit()).resume();
