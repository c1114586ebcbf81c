// Moves between the views, and keeps them up to date.

import { $, api, fill, toast, user } from "./base.js";
import { showGrants } from "./grants.js";
import { showInbox } from "./inbox.js";
import { loadCalls, selectSession } from "./sessions.js";

const RETRY_MS = 2000;
const RUNNING_MS = 4000;
const openSession = (session) => go({ view: "session", session });

function show({ view, session }) {
  $("inbox-view").hidden = view !== "inbox";
  $("grants-view").hidden = view !== "grants";
  $("timeline-view").hidden = view === "grants";
  for (const name of ["inbox", "grants"]) $(`to-${name}`).ariaCurrent = view === name ? "page" : null;
  selectSession(session);
}

function move(place) {
  show(place);
  loadCalls(openSession).catch((error) => toast(error.message, { bad: true }));
}

function go(place) {
  history.pushState(place, "");
  move(place);
  scrollTo(0, 0);
}

function sayLink(trouble) {
  fill($("link"), trouble ? "offline" : "live").className = trouble ? "bad" : "good";
  fill($("trouble"), trouble).hidden = !trouble;
  document.body.classList.toggle("offline", Boolean(trouble));
}

// Reading calls never holds up the inbox, and takes at most a fifth of the time however long the log is.
const calls = { logged: undefined, earliest: 0, latest: Infinity };

async function refreshCalls(logged) {
  const start = performance.now();
  if (start < calls.earliest || (logged === calls.logged && start < calls.latest)) return;
  calls.earliest = Infinity;
  const isRunning = await loadCalls(openSession).catch((error) => error.status && toast(error.message, { bad: true }));
  const end = performance.now();
  Object.assign(calls, { logged, earliest: end + 4 * (end - start), latest: isRunning ? end + RUNNING_MS : Infinity });
}

// The console sets the pace, because a browser slows the timers of a tab that is not in front.
async function follow() {
  for (let pause = false; ; pause = true) {
    try {
      const state = await api("state", { pause });
      user.home = state.home;
      showInbox(state);
      showGrants(state);
      refreshCalls(state.logged);
      sayLink();
    } catch (error) {
      sayLink(error.status ? error.message : "The console has stopped. Run `toprope ui` again, and open its new link.");
      // Whatever takes the port next must not be sent the token for ever.
      if (!error.status || error.status === 401) return;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

const root = document.documentElement.dataset;
root.theme = sessionStorage.theme ?? "";
$("theme").onclick = () => {
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = sessionStorage.theme = isDark ? "light" : "dark";
};
$("to-inbox").onclick = () => go({ view: "inbox" });
$("to-grants").onclick = () => go({ view: "grants" });
onpopstate = ({ state }) => move(state ?? { view: "inbox" });
show(history.state ?? { view: "inbox" });
follow();
