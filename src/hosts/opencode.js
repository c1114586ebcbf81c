import { execFile } from "node:child_process";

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
  const [parents, agents, turns, sentBack, originals] = [new Map(), new Map(), new Map(), new Set(), new Map()];
  const rules = { all: [], byAgent: {} };
  let servers = [];
  const top = (session) => (parents.has(session) ? top(parents.get(session)) : session);

  // Any failure rejects, and a rejection before a call stops the call.
  const hook = (name, session, fields) =>
    new Promise((resolve, reject) => {
      const event = { hook_event_name: name, session_id: top(session), turn_id: turns.get(top(session)), cwd: directory };
      const child = execFile(binary, ["hook", "opencode"], { cwd: directory, maxBuffer: 1 << 26 }, (error, output, said) => {
        try {
          if (error) throw new Error(said || `toprope: the hook failed: ${error.message}`);
          resolve(JSON.parse(output || "{}"));
        } catch (failure) {
          reject(failure);
        }
      });
      child.stdin.on("error", () => {});
      child.stdin.end(JSON.stringify({ ...event, ...fields }));
    });

  const call = ({ tool, sessionID, callID }, args) => {
    const server = servers.find((name) => tool.startsWith(`${name}_`));
    return {
      tool_name: tool,
      tool_input: args,
      tool_use_id: callID,
      permission_mode: agents.get(sessionID) === "plan" ? "plan" : "default",
      mcp_context: server && { server_name: server, tool_name: tool.slice(server.length + 1) },
      shell_rules: [...rules.all, ...(rules.byAgent[agents.get(sessionID)] ?? [])],
    };
  };

  async function endTurn(session) {
    const { decision, reason, systemMessage } = await hook("Stop", session, { stop_hook_active: sentBack.delete(session) });
    if (systemMessage) await client.tui.showToast({ body: { message: systemMessage, variant: "error" } });
    if (decision !== "block") return;
    sentBack.add(session);
    const body = { noReply: true, agent: agents.get(session), parts: [{ type: "text", text: reason }] };
    await client.session.prompt({ path: { id: session }, body });
  }

  const hooks = {
    config: async (config) => {
      servers = Object.keys(config.mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
      servers.sort((a, b) => b.length - a.length);
      rules.all = admitLauncher(config);
      for (const [name, agent] of Object.entries(config.agent ?? {})) rules.byAgent[name] = admitLauncher(agent);
    },
    "chat.message": async ({ sessionID }, { message }) => {
      agents.set(sessionID, message.agent);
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
    // No hook waits at the end of a turn. This one does at the end of a text, when it is known whether a call follows.
    "experimental.text.complete": async () => {},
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
