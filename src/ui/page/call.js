// One call: its line in the timeline, and what lies beneath.

import { count, el, list, short, took, when } from "./base.js";
import { changes, undoButton } from "./changes.js";

/** A call's records, gathered. */
export function gather({ state, records }) {
  const of = (type) => records.filter((record) => record.type === type);
  const [first] = records, [outcome] = of("tool"), decisions = of("permission");
  const tally = outcome?.changes ?? outcome?.undo?.changes ?? {};
  const given = (id) => (id === first.toolCallId ? undefined : id);
  // An approval, a revocation or the like. Its decision says nothing of how it went.
  const isPersons = !outcome && first.toolName?.startsWith("toprope.");
  return {
    state: isPersons ? "person" : state,
    records, first, outcome, decisions, tally,
    key: `${first.seq} ${state} ${records.length}`,
    session: given(first.sessionId),
    turn: given(first.turnId),
    started: first.createdAt ?? first.startedAt,
    request: first.type === "recovery" ? "A writer died in the middle of a record" : (isPersons ? first.reason : first.request) ?? first.reason ?? first.toolName,
    connections: of("connection"),
    refusals: outcome?.refusals ?? [],
    // A run that died may have changed files too.
    mayDiffer: Boolean(first.workspace && !outcome?.dryRun && (tally.created || tally.modified || tally.deleted || (state === "interrupted" && !records.at(-1).waiting))),
  };
}

function connections(records) {
  const origins = new Map();
  for (const { origin, event, rule, bytesSent = 0, bytesReceived = 0, secrets = [] } of records) {
    const seen = origins.get(origin) ?? { opened: 0, refused: 0, closed: 0, sent: 0, received: 0, secrets: new Set() };
    seen[event] += 1;
    Object.assign(seen, { rule: rule ?? seen.rule, sent: seen.sent + bytesSent, received: seen.received + bytesReceived });
    secrets.forEach((name) => seen.secrets.add(name));
    origins.set(origin, seen);
  }
  return list([...origins].map(([origin, { opened, refused, sent, received, rule, secrets }]) => [
    el("code", origin), " ",
    opened && el("span.soft", `${opened} opened, ${sent.toLocaleString()} B sent, ${received.toLocaleString()} B received `),
    secrets.size && el("span.soft", `with ${[...secrets].join(", ")} `),
    refused && el("span.bad", `${refused} refused by ${rule}`),
  ]));
}

function detail(call) {
  const { first, outcome, decisions, refusals } = call;
  const { verification, held, error } = outcome ?? {};
  const { boundary } = call.records.findLast((record) => record.boundary) ?? {};
  const facts = {
    Why: decisions.map(({ decision, reason, rule, source }) =>
      el("div", el(`span.tag.${decision}`, decision), " ", short(reason), rule && el("span.soft", " · ", el("code", rule), source && ` in ${short(source)}`))),
    Who: [first.actor, first.toolName, first.mode && `mode ${first.mode}`, boundary && `boundary ${boundary}`].filter(Boolean).join(" · "),
    Where: first.workspace && el("code", short(first.cwd ?? first.workspace)),
    Error: error,
    Refused: refusals.length && list(refusals.map(({ action, target, rule }) => [`${action} `, el("code", short(target)), el("span.soft", ` · ${rule}`)])),
    Held: held && list(held.map((path) => el("code", short(path)))),
    Connections: call.connections.length && connections(call.connections),
    Contract: verification && [`${verification.contract} ${verification.passed ? "passed" : "failed"}`, list(verification.breaches.map(({ why }) => why))],
  };
  const runs = { workspace: first.workspace, session: first.sessionId, turn: first.turnId, call: first.toolCallId };
  const shown = Object.entries(facts).filter(([, value]) => value && value.length !== 0);
  return el("div.detail",
    el("dl", shown.map(([name, value]) => [el("dt", name), el("dd", value)])),
    call.mayDiffer && changes(runs),
    el("div.actions", call.mayDiffer && undoButton(runs, "this call"),
      el("details.raw", el("summary", `Records of ${first.toolCallId ?? "the log"}`), el("pre", JSON.stringify(call.records, null, 2)))));
}

// By first record, so that a call stays open when it ends.
const opened = new Set();

export function row(call, withPlace) {
  const { state, first, outcome, tally, refusals } = call;
  const origins = new Set(call.connections.filter(({ event }) => event === "opened").map(({ origin }) => origin));
  const sign = (mark, number, kind) => number && el(`span.${kind}`, `${mark}${number}`);
  const details = el(`details.call.${state}`, el("summary",
    when(call.started), el("span.dot"), el("code.request", call.request),
    el("span.marks",
      state !== "success" && el(`span.tag.${state}`, outcome?.errorCode?.replace("_", " ") ?? (state === "person" ? "by you" : state)),
      state !== "person" && call.decisions.some(({ approver, decision }) => approver && decision === "allow") && el("span.tag.allow", "approved"),
      refusals.length && el("span.tag.urgent", `${refusals.length} refused`),
      outcome?.held && el("span.tag.urgent", "held"),
      call.decisions.some(({ uncontained }) => uncontained) && el("span.tag.deny", "uncontained"),
      outcome?.dryRun && el("span.tag", "dry run"),
      origins.size && el("span.tag", count(origins.size, "origin")),
      el("span.tally", sign("+", tally.created, "good"), sign("~", tally.modified, "warn"), sign("−", tally.deleted, "bad")),
      withPlace && el("span.soft.place-name", call.session ?? first.workspace?.split("/").pop())),
    el("span.took", outcome && took(outcome.durationMs))));
  details.ontoggle = () => {
    details.querySelector(".detail")?.remove();
    opened[details.open ? "add" : "delete"](first.seq);
    if (details.open) details.append(detail(call));
  };
  return Object.assign(details, { open: opened.has(first.seq) });
}
