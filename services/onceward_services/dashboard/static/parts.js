// The words and small pieces that the views share.

import { h } from "./dom.js";
import { change, here } from "./route.js";

export const STATUSES = {
  confirmed: "Confirmed",
  unknown: "Unknown",
  in_flight: "In flight",
  awaiting_approval: "Needs approval",
  held: "Held",
  reserved: "Reserved",
  ruled_out: "Ruled out",
  refused: "Refused",
  not_entered: "Not entered",
  delegated: "Delegated",
};

const ICONS = {
  overview: "M4 4h6v8H4zM14 4h6v4h-6zM14 12h6v8h-6zM4 16h6v4H4z",
  budgets: "M4 4h9v5H4zM11 15h9v5h-9zM7 9v6.5a2 2 0 0 0 2 2h2",
  operations: "M9 6h11M9 12h11M9 18h11M4 6h.5M4 12h.5M4 18h.5",
  approvals: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8.5 12.5l2.5 2.5 4.5-5.5",
  unknown: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM9.5 9.5a2.5 2.5 0 1 1 3.6 2.2c-.7.4-1.1.9-1.1 1.8M12 17h.01",
  freeze: "M12 3v18M4.2 7.5l15.6 9M4.2 16.5l15.6-9M9.5 4l2.5 2.5L14.5 4M9.5 20l2.5-2.5 2.5 2.5",
  warning: "M12 4 2.5 20h19zM12 10v4.5M12 17.5h.01",
  chevron: "m9 6 6 6-6 6",
  close: "M6 6l12 12M18 6 6 18",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const sentenceCase = (code) => code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");

/** Times come as seconds since 1970, or as ISO 8601. */
export const dateOf = (time) => new Date(typeof time === "number" ? time * 1000 : time);

export function duration(seconds) {
  const [size, unit] = [[86_400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / size)} ${unit}`;
}

export const since = (time, now) => duration(now - dateOf(time) / 1000);

export function ago(time, now) {
  const date = dateOf(time);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, `${since(time, now)} ago`);
}

/** An amount with its unit in smaller type. */
export function amount(shown) {
  if (!shown) return h("span.muted", "–");
  const [figure, ...unit] = shown.text.split(" ");
  return h("span.amount", figure, " ", h("small", unit.join(" ")));
}

export const pill = (kind, words = STATUSES[kind] ?? sentenceCase(kind)) => h(`span.pill.${kind}`, words);

export function card(title, aside, ...body) {
  return h("section.card", { "aria-label": title, "data-key": title }, h("header", h("h2", title), aside), body);
}

export function empty(title, advice, command) {
  return h("div.empty", h("strong", title), h("p", advice), command && h("code", command));
}

export function legend(parts) {
  return h("ul.legend", parts.map((part) => h(`li.${part}`, STATUSES[part] ?? sentenceCase(part))));
}

export function searchBox(label, value) {
  const oninput = (event) => change({ search: event.target.value, offset: null });
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, value, oninput });
}

export function pager(offset, next, [back, on] = ["Previous", "Next"]) {
  if (!Number(offset) && !next) return null;
  return h("nav.pager", { "aria-label": "Pages" },
    Number(offset) > 0 && h("a.button", { "data-key": "back", href: here({ offset: Math.max(0, offset - 50) }) }, back),
    next && h("a.button", { href: here({ offset: next }) }, on));
}

/** Names beside their values. One with no value is left out. */
export function fields(pairs) {
  const present = pairs.filter(([, value]) => value != null && value !== false);
  return h("dl.fields", present.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** Every member of an action, with nothing cut short. */
export function actionFields(action) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return h("div.action", fields(Object.entries(action ?? {}).map(([name, value]) => [name, text(value)])));
}
