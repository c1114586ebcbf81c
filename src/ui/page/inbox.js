// Runs that wait, requests that were refused for want of an answer, and held changes.

import { $, api, button, el, fill, list, reconcile, short, toast, when } from "./base.js";
import { diff, patch } from "./changes.js";

// A click that was meant for a card must not land on one that has just taken its place.
const SETTLE_MS = 600;
let settling;

function answer(kind, label, id, of, word, said) {
  return button(kind, label, async () => {
    await api("answer", { id, of, with: word });
    toast(said);
  });
}

function ask({ request, until, saves, undo, offers }) {
  const { id, actor, workspace, cwd, session, claim, approvals, boundary } = request;
  const of = until ? "waiting" : "left", approved = until ? "Approved." : "Approved. Its retry will pass.";
  const clock = until ? Object.assign(el("span.tag.urgent"), { until, role: "timer" }) : el("span.tag", "Refused at ", when(request.asked_at));
  const consequences = approvals.map((approval, at) => el("li",
    el("div", el("b", short(approval.consequence)), el(`span.tag.${approval.undo}`, undo[at])),
    el("span.soft", `Asked because ${approval.reason}.`),
    approval.diff && el("section.file", patch(approval.diff.trimEnd().split("\n")))));
  return Object.assign(el(`article.card.${of}`,
    el("header", el("b", actor ?? "An unnamed agent"), el("span.soft", "in"), el("code", short(workspace)),
      session && el("span.soft", `session ${session}`), clock),
    el("pre", request.request),
    boundary === "process" && el("p.caveat", "It runs UNCONTAINED, with all of your files and network."),
    ["container", "microvm"].includes(boundary) && el("p.soft", `Boundary: ${boundary}`),
    cwd !== workspace && el("p.soft", "From ", el("code", short(cwd))),
    claim && el("p.soft", `Its own reason, unchecked: ${claim}`),
    el("ol", consequences),
    el("fieldset.actions",
      answer(".primary", until ? "Allow once" : "Allow one retry", id, of, "once", approved),
      offers.session && answer("", "For this session", id, of, "session", approved),
      offers.always && answer("", "Always", id, of, "always", approved),
      answer(".danger", "Deny", id, of, "deny", "Denied.")),
    offers.always && el("p.saves", "More than once would allow here: ", saves.map((permit) => el("code", short(permit)))),
  ), { clock });
}

function held({ id, heldAt, workspace, command }) {
  const review = el("div"), actions = el("fieldset.actions", answer(".danger", "Drop", id, "held", "deny", "Dropped."));
  api("review", { id }).then(({ files, concealed, obstacle }) => {
    const unread = concealed.map(({ path, copy }) => `${path}: read it in ${copy}`);
    fill(review, diff(files, true), unread.length && el("div.caveat", "Some new content is redacted or not shown:", list(unread)),
      obstacle && el("div.caveat", `Out of date: ${obstacle}`));
    if (!obstacle) actions.prepend(answer(".primary", "Apply these changes", id, "held", "once", "Applied."));
    settle();
  }, (error) => fill(review, el("div.caveat", error.message)));
  return el("article.card.held",
    el("header", el("b", "Changes to protected files"), el("span.soft", "in"), el("code", short(workspace)),
      el("span.tag", "Held at ", when(heldAt))),
    el("pre", command), review, actions);
}

function settle() {
  const lock = (disabled) => $("inbox").querySelectorAll("fieldset").forEach((set) => (set.disabled = disabled));
  lock(true);
  clearTimeout(settling);
  settling = setTimeout(() => lock(false), SETTLE_MS);
}

export function showInbox({ now, waiting, left, held: changes }) {
  const items = [...waiting, ...changes, ...left.reverse()];
  if (reconcile($("inbox"), items, (item) => (item.request ?? item).id, (item) => (item.request ? ask(item) : held(item)))) settle();
  for (const { clock } of $("inbox").children) {
    const seconds = Math.max(0, Math.round((Date.parse(clock?.until) - Date.parse(now)) / 1000));
    if (clock?.until) clock.textContent = `Waiting · ${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")} left`;
  }
  $("inbox-empty").hidden = items.length > 0;
  fill($("inbox-count"), items.length).classList.toggle("urgent", waiting.length > 0);
  document.title = waiting.length ? `(${waiting.length}) toprope` : "toprope";
}
