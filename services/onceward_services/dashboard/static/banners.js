// What must be seen on every view: a freeze, stale figures, and anything that is failing.

import { restoreButton } from "./actions.js";
import { h } from "./dom.js";
import { dateOf, icon, number } from "./parts.js";

// A time of day and not an age: a screen reader reads a banner again whenever it changes.
const at = (time) => dateOf(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function banner(key, tone, title, words, button) {
  return h(`div.banner.${tone}`, { role: "alert", "data-key": key },
    icon(tone === "frozen" ? "freeze" : "warning"), h("p", h("strong", title), " ", words), button);
}

function frozenBanner(status) {
  const frozen = status.domains.filter((domain) => domain.frozen);
  if (!frozen.length) return null;
  const names = frozen.map(({ name }) => (name === "*" ? "delegation" : name)).join(", ");
  const title = frozen.length === status.domains.length ? "Spending is frozen." : `Frozen: ${names}.`;
  const last = frozen.reduce((one, other) => (other.number > one.number ? other : one));
  return banner("frozen", "frozen", title, `By ${last.by}, ${at(last.at)}. ${last.reason}`, restoreButton(status, frozen));
}

function staleBanner({ current_at, is_stale, behind }, failure) {
  if (!is_stale && !failure) return null;
  const backlog = behind ? `${number(behind)} events are still to be read.` : "Waiting for Kafka.";
  const title = current_at ? "These figures are stale." : "Reading the record.";
  const age = current_at ? `They were complete as of ${at(current_at)}.` : "The figures aren't complete yet.";
  return banner("stale", "caution", title, `${age} ${failure?.message ?? backlog}`);
}

function skippingBanner({ is_skipping }) {
  if (!is_skipping) return null;
  return banner("skipping", "caution", "These figures may be stale.",
    "A stream's latest records were skipped, as their key isn't pinned. If the ledger has a new key, pin it under [[trust.ledger]] and restart the dashboard.");
}

export function banners(status, failure) {
  return h("div.banners",
    status.freshness.alarms.map((alarm) => banner(alarm, "alarm", "The record is damaged.", `${alarm} Run onceward audit.`)),
    frozenBanner(status),
    staleBanner(status.freshness, failure),
    skippingBanner(status.freshness),
    status.breakers.map(({ adapter, detail }) => banner(adapter, "caution", `The breaker of ${adapter} has tripped.`, detail)),
    status.troubles.map((trouble) => banner(trouble, "caution", "Needs attention.", trouble)));
}
