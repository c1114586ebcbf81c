// The list of sessions, and the timeline of one or of all.

import { $, api, button, choose, count, el, fill, reconcile, short, took, when } from "./base.js";
import { gather, row } from "./call.js";
import { changes, undoButton } from "./changes.js";

const PAGE = 200;
const wanted = { all: PAGE, session: PAGE };
let session, shown = [], latestLoad = 0;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.has(keyOf(item)) ? groups.get(keyOf(item)).push(item) : groups.set(keyOf(item), [item]);
  return [...groups];
}

const distinct = (calls, field) => [...new Set(calls.map(({ first }) => first[field]).filter(Boolean))];
const changedPlaces = (calls) => distinct(calls.filter(({ mayDiffer }) => mayDiffer), "workspace");

function showList(recent, open) {
  const sessions = groupBy(recent.filter((call) => call.session), (call) => call.session);
  const isRunning = (calls) => calls.some(({ state }) => state === "running");
  const keyOf = ([id, calls]) => JSON.stringify([id, calls[0].first.seq, isRunning(calls), id === session]);
  reconcile($("sessions"), sessions, keyOf, ([id, calls]) => {
    const about = [...distinct(calls, "actor").slice(0, 1), distinct(calls, "workspace")[0]?.split("/").pop()];
    const label = [el("span.name", isRunning(calls) && el("span.dot.running"), id), el("span.soft", about.filter(Boolean).join(" · "), when(calls[0].started))];
    return Object.assign(button(".place.session", label, () => open(id)), { ariaCurrent: id === session ? "page" : null });
  });
}

/** A diff and an undo for each workspace that the calls changed. */
function takeBack(calls, turn) {
  const places = changedPlaces(calls), what = turn ? "this turn" : "this session";
  return places.map((workspace) => {
    const runs = { workspace, session, turn }, where = places.length > 1 ? ` in ${short(workspace)}` : "";
    const show = () => choose(`What still stands of ${what}`, changes(runs), [], "Close");
    return [button(".small", `Diff${where}`, show), undoButton(runs, what + where)];
  });
}

function showSummary() {
  const tally = (state) => shown.filter((call) => call.state === state).length;
  const time = shown.reduce((sum, { outcome }) => sum + (outcome?.durationMs ?? 0), 0);
  const facts = [...distinct(shown, "actor"), ...distinct(shown, "workspace").map(short), count(shown.length, "call"),
    tally("denied") && `${tally("denied")} denied`, tally("error") && `${tally("error")} failed`, took(time)].filter(Boolean).join(" · ");
  reconcile($("timeline-summary"), session ? [facts] : [], () => session + facts, () => el("div.bar", el("span.soft", facts), takeBack(shown)));
}

function showTimeline() {
  const text = $("search").value.trim().toLowerCase();
  const calls = shown.filter((call) => !text || `${call.state} ${JSON.stringify(call.records)}`.toLowerCase().includes(text));
  const turns = groupBy(calls, (call) => (session ? call.turn : undefined));
  reconcile($("timeline"), turns, ([turn]) => JSON.stringify([session, turn]), () => el("section", el("div"), el("div.rows")));
  turns.forEach(([turn, own], at) => {
    const [heading, rows] = $("timeline").children[at].children;
    const bar = () => el("div.bar", el("h2", `Turn ${turn}`), takeBack(own, turn));
    reconcile(heading, turn ? [turn] : [], () => changedPlaces(own).join(), bar);
    reconcile(rows, own, (call) => call.key, (call) => row(call, !session));
  });
  $("timeline-empty").hidden = calls.length > 0;
}

/** Reads the calls again, newest first. Resolves to whether one is running, which can end without a record. */
export async function loadCalls(open) {
  const load = ++latestLoad;
  const [recent, own] = await Promise.all([api("calls", { last: wanted.all }), session && api("calls", { session, last: wanted.session })]);
  const gathered = ({ calls }) => calls.map(gather).reverse();
  if (load !== latestLoad) return true;
  shown = gathered(own || recent);
  showList(gathered(recent), open);
  showSummary();
  showTimeline();
  Object.assign($("older"), { hidden: !(own || recent).more, onclick: () => ((wanted[session ? "session" : "all"] *= 2), loadCalls(open)) });
  return recent.calls.some(({ state }) => state === "running");
}

/** With no id, the timeline is of every call. */
export function selectSession(id) {
  if (id !== session) [session, wanted.session, shown, $("search").value] = [id, PAGE, [], ""];
  fill($("timeline-title"), id ? `Session ${id}` : "Activity");
  showSummary();
  showTimeline();
}

$("search").oninput = showTimeline;
