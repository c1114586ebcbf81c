// Diffs, and taking them back.

import { api, button, choose, count, el, fill, list, short, toast } from "./base.js";

const OMITTED = {
  binary: "Binary content is not shown.",
  large: "It is too large to show.",
  secret: "It holds secrets, so it is not shown.",
  notKept: "Its content was not kept.",
};
const OPEN_FILES = 12;
const OPEN_LINES = 400;

export function patch(lines) {
  let before = 0, after = 0, unread = 0;
  return el("div.patch", lines.map((line) => {
    const hunk = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))?/.exec(line);
    if (hunk) [before, after, unread] = [Number(hunk[1]), Number(hunk[3]), Number(hunk[2] ?? 1) + Number(hunk[4] ?? 1)];
    // Only between hunks is such a line a file's name.
    const isName = unread <= 0 && /^(---|\+\+\+) /.test(line);
    const kind = (!isName && { "+": "added", "-": "removed", " ": "same" }[line[0]]) || "hunk";
    unread -= { added: 1, removed: 1, same: 2 }[kind] ?? 0;
    const old = ["removed", "same"].includes(kind) && before++, now = ["added", "same"].includes(kind) && after++;
    return el(`div.${kind}`, el("span.number", old), el("span.number", now), el("span", line));
  }));
}

/** A `details` element whose content is made when it first opens. */
function folded(selector, summary, content, open) {
  const details = el(`details${selector}`, el("summary", summary));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return Object.assign(details, { open });
}

function file({ path, status, renamedFrom, before, after, patch: text, omitted }, mayOpen, mustOpen) {
  const lines = text ? text.replace(/\n$/, "").split("\n") : [];
  const tally = (sign) => lines.filter((line) => line[0] === sign).length;
  const type = (after ?? before).type;
  const summary = [
    el(`span.tag.${status}`, status),
    el("code", renamedFrom && `${renamedFrom} → `, path),
    type !== "file" && el("span.soft", type),
    before && after && before.mode !== after.mode && el("span.soft", `mode ${before.mode} → ${after.mode}`),
    !before && type === "file" && parseInt(after.mode, 8) & 0o111 && el("span.soft", "executable"),
    el("span.tally", tally("+") && el("span.good", `+${tally("+")}`), tally("-") && el("span.bad", `−${tally("-")}`)),
  ];
  const content = () => (lines.length ? patch(lines) : el("p.soft", OMITTED[omitted] ?? "No lines differ."));
  return folded(".file", summary, content, mustOpen || (mayOpen && lines.length > 0 && lines.length <= OPEN_LINES));
}

/** With `whole`, nothing is folded away: the person is about to approve it. */
export function diff(files, whole) {
  const isGits = ({ path }) => !whole && /(^|\/)\.git\//.test(path);
  const own = files.filter((entry) => !isGits(entry)), gits = files.filter(isGits);
  return el("div.diff",
    own.map((entry, at) => file(entry, at < OPEN_FILES, whole)),
    gits.length && folded(".file", `${count(gits.length, "path")} in .git`, () => el("div", gits.map((entry) => file(entry))), false),
    !files.length && el("p.soft", "No file differs."));
}

/** The diff of `runs`, which is a workspace and a session, perhaps with a turn and a call. */
export function changes(runs) {
  const box = el("div", el("p.soft", "Reading the changes…"));
  api("diff", { runs }).then(
    ({ files, uncovered }) => fill(box, diff(files), uncovered.length && el("div.caveat", "Undo does not cover:", list(uncovered.map(short)))),
    (error) => fill(box, el("p.soft", error.message)));
  return box;
}

async function undo(runs, verb) {
  let result = await api("undo", { runs, conflicts: "stop" });
  if (result.conflicts) {
    const body = [el("p", "Nothing was changed yet. These paths differ from how the run left them:"), list(result.conflicts.map(short))];
    const choices = [[".danger", "Overwrite them too", "overwrite"], [".primary", "Leave them, undo the rest", "skip"]];
    const conflicts = await choose("Changed since", body, choices);
    if (!conflicts) return;
    result = await api("undo", { runs, conflicts });
  }
  const { id, restored, removed, left, conflicts = [] } = result;
  if (conflicts.length || left?.length) await choose("Left as they were", list((left ?? conflicts).map(short)), [], "Close");
  if (!restored && !removed) return toast("Nothing was changed.");
  const back = () => undo({ workspace: runs.workspace, session: id, call: id }, verb === "Undone" ? "Redone" : "Undone");
  toast(`${verb}: ${restored} restored, ${removed} removed.`, { action: button("", verb === "Undone" ? "Redo" : "Undo again", back) });
}

/** Shows what would be taken back, and asks first. */
export const undoButton = (runs, what) => button(".small", `Undo ${what}`, async () => {
  if (await choose(`Undo ${what}?`, changes(runs), [[".primary", "Undo", "yes"]])) await undo(runs, "Undone");
});
