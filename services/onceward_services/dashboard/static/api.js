// The session, and requests made with it.

const SESSION = "onceward.session";
const READ_MS = 10_000;

export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasSession = () => localStorage.getItem(SESSION) !== null;
export const forgetSession = () => localStorage.removeItem(SESSION);

async function request(path, options, token = localStorage.getItem(SESSION)) {
  let response, body;
  try {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    response = await fetch(`api/${path}`, { ...options, headers });
    body = await response.json();
  } catch {
    throw new Failure("The dashboard's server isn't answering.", 0);
  }
  if (!response.ok) throw new Failure(body.message, response.status);
  return body;
}

/** A member of `query` may be a list, and is left out if it is empty. */
export function get(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value));
  return request(`${path}?${search}`, { signal: AbortSignal.timeout(READ_MS) });
}

export const act = (action) => request("actions", { method: "POST", body: JSON.stringify(action) });

export async function logIn(link) {
  const { session } = await request("login", { method: "POST" }, link);
  localStorage.setItem(SESSION, session);
}

export async function logOut() {
  await request("logout", { method: "POST" });
  forgetSession();
}
