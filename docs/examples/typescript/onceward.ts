// A whole client for the gateway's spend, on fetch alone.
import { setTimeout as sleep } from "node:timers/promises";

export interface Operation {
  operation_id: string;
  /** Null until the ledger has answered. */
  effect: "confirmed" | "unknown" | "ruled_out" | null;
  next: "done" | "wait" | "retry" | "stop";
  code: string | null;
  message: string;
  result: unknown;
}

const ATTEMPTS = 5;
const WAIT_SECONDS = 30;

/**
 * Runs an action under an id that stays the same when your step is run again.
 * If it throws, an earlier attempt may still have had its effect: keep the id.
 */
export async function spend(id: string, action: object): Promise<Operation> {
  const { ONCEWARD_URL: url, ONCEWARD_TOKEN: token } = process.env;
  if (!url || !token) throw new Error("Set ONCEWARD_URL and ONCEWARD_TOKEN.");

  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt) await sleep(1000 * attempt);
    // The same PUT is the same operation, so it is safe to send again after any failure.
    const response = await fetch(`${url}/v1/operations/${encodeURIComponent(id)}?wait=${WAIT_SECONDS}`, {
      method: "PUT",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: JSON.stringify(action),
      signal: AbortSignal.timeout(1000 * (WAIT_SECONDS + 5)),
    }).catch(() => null);
    if (!response || response.status === 429 || response.status >= 500) continue;
    if ([200, 202, 422].includes(response.status)) return (await response.json()) as Operation;
    throw new Error(`The gateway didn't take the request: ${await response.text()}`);
  }
  throw new Error(`No answer from ${url}. Ask again with the id ${id}.`);
}
