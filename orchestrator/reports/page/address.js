// The filters and the open photo are kept in the address, so that a reload, a link and Back all work.

const DEFAULTS = { class: "", order: "teach", show: "all", search: "", boxes: "1", masks: "1", names: "1", photo: "" };

export function view() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(DEFAULTS).map(([key, value]) => [key, given.get(key) ?? value]));
}

export function addressOf(changes) {
  const entries = Object.entries({ ...view(), ...changes });
  return `#${new URLSearchParams(entries.filter(([key, value]) => value !== DEFAULTS[key]))}`;
}

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](history.state, "", addressOf(changes));
  dispatchEvent(new Event("popstate"));
}
