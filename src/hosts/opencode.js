import { execFile, execFileSync } from "node:child_process";

// The rules about commands in a `permission` setting, in order.
const shellRules = (permission) =>
  Object.entries(typeof permission === "string" ? { "*": permission } : (permission ?? {}))
    .filter(([tool]) => tool === "bash" || tool === "*")
    .flatMap(([, rules]) => (typeof rules === "string" ? [["*", rules]] : Object.entries(rules)));

// opencode sees only the launcher, and toprope holds the command itself to these rules.
function admitLauncher(owner) {
  const rules = shellRules(owner.permission);
  if (rules.length && rules.some(([, action]) => action !== "deny")) {
    const { bash, ...others } = typeof owner.permission === "string" ? { "*": owner.permission } : owner.permission;
    const own = typeof bash === "string" ? { "*": bash } : bash;
    owner.permission = { ...others, bash: { ...own, [`${launcher} *`]: "allow" } };
  } else if (rules.length && !rules.some(([pattern]) => pattern === "*")) {
    owner.permission.bash[`${launcher} *`] = "allow";
  }
  return rules;
}

export const Toprope = async ({ client, directory }) => {
  // The user's and the administrator's settings may both name the plugin.
  const loaded = (globalThis[Symbol.for("toprope")] ??= new Map());
  const self = {};
  loaded.set(directory, self);
  const [parents, prompts, turns, sentBack, originals] = [new Map(), new Map(), new Map(), new Set(), new Map()];
  const rules = { all: [], byAgent: {} };
  let servers = [];
  const top = (session) => (parents.has(session) ? top(parents.get(session)) : session);

  const [argv, options] = [["hook", "opencode"], { cwd: directory, maxBuffer: 1 << 26, encoding: "utf8" }];
  const eventOf = (name, session, fields) =>
    JSON.stringify({ hook_event_name: name, session_id: top(session), turn_id: turns.get(top(session)), ...fields });

  // Any failure rejects, and a rejection before a call stops the call.
  const hook = (...event) =>
    new Promise((resolve, reject) => {
      const ended = (error, output, said) => (error ? reject(new Error(said || `toprope: ${error.message}`)) : resolve(output));
      execFile(binary, argv, options, ended).stdin.on("error", () => {}).end(eventOf(...event));
    }).then((output) => JSON.parse(output || "{}"));

  const call = ({ tool, sessionID, callID }, args) => {
    const server = servers.find((name) => tool.startsWith(`${name}_`));
    return {
      tool_name: tool,
      tool_input: args,
      tool_use_id: callID,
      permission_mode: prompts.get(sessionID)?.agent === "plan" ? "plan" : "default",
      mcp_context: server && { server_name: server, tool_name: tool.slice(server.length + 1) },
      shell_rules: [...rules.all, ...(rules.byAgent[prompts.get(sessionID)?.agent] ?? [])],
    };
  };

  async function endTurn(session) {
    const event = ["Stop", session, { stop_hook_active: sentBack.delete(session) }];
    // Nothing waits for a plugin here, and `opencode run` is about to exit, so it is held still.
    const { decision, reason, systemMessage } = process.argv.includes("run")
      ? JSON.parse(execFileSync(binary, argv, { ...options, input: eventOf(...event) }) || "{}")
      : await hook(...event);
    if (systemMessage) await client.tui.showToast({ body: { message: systemMessage, variant: "error" } });
    if (decision !== "block") return;
    sentBack.add(session);
    const { agent, model } = prompts.get(session);
    await client.session.prompt({ path: { id: session }, body: { agent, model, parts: [{ type: "text", text: reason }] } });
  }

  const hooks = {
    config: async (config) => {
      servers = Object.keys(config.mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
      servers.sort((a, b) => b.length - a.length);
      rules.all = admitLauncher(config);
      for (const [name, agent] of Object.entries(config.agent ?? {})) rules.byAgent[name] = admitLauncher(agent);
    },
    "chat.message": async ({ sessionID }, { message }) => {
      prompts.set(sessionID, message);
      if (!sentBack.has(sessionID)) turns.set(sessionID, message.id);
    },
    "tool.execute.before": async (input, { args }) => {
      const reply = (await hook("PreToolUse", input.sessionID, call(input, args))).hookSpecificOutput;
      if (reply?.permissionDecision !== "allow") throw new Error(reply?.permissionDecisionReason ?? "toprope: no decision");
      if (input.tool === "bash") originals.set(input.callID, args.command);
      Object.assign(args, reply.updatedInput);
    },
    "tool.execute.after": async (input) => {
      if (input.tool !== "bash") return void (await hook("PostToolUse", input.sessionID, call(input, input.args)));
      input.args.command = originals.get(input.callID) ?? input.args.command;
      originals.delete(input.callID);
    },
    event: async ({ event: { type, properties } }) => {
      const { info, part } = properties ?? {};
      if (type === "session.created" && info.parentID) parents.set(info.id, info.parentID);
      if (part?.type === "step-finish" && part.reason === "stop" && !parents.has(part.sessionID)) {
        await endTurn(part.sessionID).catch(() => {});
      }
    },
    dispose: async () => {
      const sessions = [...turns.keys()].filter((session) => !parents.has(session));
      await Promise.allSettled(sessions.map((session) => hook("SessionEnd", session)));
    },
  };
  const once = ([name, run]) => [name, async (...args) => loaded.get(directory) === self && run(...args)];
  return Object.fromEntries(Object.entries(hooks).map(once));
};
