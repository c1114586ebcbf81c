// What every view needs: requests, elements and words. Text reaches the page only as text nodes.

// The token leaves the address bar at once, and stays with this tab.
if (location.hash.length > 1) {
  sessionStorage.token = location.hash.slice(1);
  history.replaceState(null, "", "/");
}
addEventListener("hashchange", () => location.reload());

export async function api(order, fields = {}) {
  const response = await fetch("/api", {
    method: "POST",
    headers: { Authorization: `Bearer ${sessionStorage.token}` },
    body: JSON.stringify({ do: order, ...fields }),
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

export const $ = (id) => document.getElementById(id);

// Characters that would hide or reorder what a person reads.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const visible = (text) => text.replace(UNSEEN, (c) => (c === "\r" ? "\\r" : `\\u{${c.codePointAt(0).toString(16)}}`));

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child) element.append(visible(String(child)));
  }
  return element;
}

/** `el("p.note", …)`. Children that are false, zero or missing are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(Object.assign(document.createElement(tag), { className: classes.join(" ") }), children);
}

/** A button that runs one action at a time, and says so if it fails. */
export function button(selector, label, action) {
  const element = el(`button${selector}`, label);
  element.onclick = async () => {
    element.disabled = true;
    try {
      await action();
    } catch (error) {
      toast(error.message, { bad: true });
    }
    element.disabled = false;
  };
  return element;
}

/** Makes `parent` show `items`. An element whose key stays is kept, with its focus, selection and open parts. */
export function reconcile(parent, items, keyOf, make) {
  const old = new Map([...parent.children].map((child) => [child.key, child]));
  const wanted = items.map((item) => old.get(keyOf(item)) ?? Object.assign(make(item), { key: keyOf(item) }));
  const kept = new Set(wanted);
  let changed = false;
  for (const child of old.values()) {
    if (!kept.has(child)) (child.remove(), (changed = true));
  }
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else (parent.insertBefore(child, next), (changed = true));
  }
  return changed;
}

let toastTimer;
export function toast(text, { bad, action } = {}) {
  Object.assign(fill($("toast"), el("span", text), action), { hidden: false, className: bad ? "bad" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), bad || action ? 12000 : 4000);
}

/** Resolves to the value of the choice, or to "" if the person backs out. */
export function choose(title, body, choices, leave = "Cancel") {
  const dialog = $("dialog");
  const buttons = [["", leave, ""], ...choices].map(([kind, label, value]) => button(kind, label, () => dialog.close(value)));
  fill(dialog, el("h2", title), body, el("div.actions", buttons)).returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

export const user = { home: "" };
/** Text with `~` for the home directory, wherever a path begins with it. */
export const short = (text) => text?.split(" ").map((word) => (word.startsWith(`${user.home}/`) ? `~${word.slice(user.home.length)}` : word)).join(" ");
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const list = (items) => el("ul", items.map((item) => el("li", item)));

export function when(stamp) {
  const time = new Date(stamp);
  const day = time.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const text = time.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });
  return Object.assign(el("time", text), { dateTime: stamp, title: stamp });
}

export function took(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < 60000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.floor(ms / 60000)} min ${Math.floor(ms / 1000) % 60} s`;
}
