// Where in the page we are: `#/view?name=value`. Every view and filter has an address.

export function route() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function address(view, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${view}${search && "?"}${search}`;
}

/** This view's address, with some of its query changed. */
export function here(changes) {
  const { view, query } = route();
  return address(view, { ...query, ...changes });
}

/** Change the query, and leave no step in the browser's history. */
export function change(changes) {
  history.replaceState(null, "", here(changes));
  refresh();
}

export const refresh = () => dispatchEvent(new Event("refresh"));

export const operationAddress = (operation) => here({ of: operation.capability_id, open: operation.operation_id });
