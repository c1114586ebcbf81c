// What people have allowed for later.

import { $, api, button, el, fill, reconcile, short, toast, when } from "./base.js";

function row({ id, duration, operation, target, session, actor, workspace, granted_by, granted_at }) {
  const term = { once: "one retry", session: `session ${session}`, always: "always" }[duration];
  const revoke = async () => (await api("revoke", { id }), toast("Revoked."));
  return el("div.grant",
    el("div", el("div", el("span.soft", operation), el("code", short(target)), el("span.tag", term)),
      el("span.soft", `To ${actor ?? "unnamed agents"} in ${short(workspace)}, by ${granted_by}, `, when(granted_at))),
    button(".small.danger", "Revoke", revoke));
}

export function showGrants({ grants }) {
  reconcile($("grants"), grants, (grant) => grant.id, row);
  fill($("grants-count"), grants.length);
  $("grants-empty").hidden = grants.length > 0;
}
