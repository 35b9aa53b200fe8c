// HTTP helpers that the page scripts share.

/** Fetch `url`, and throw an Error with the server's `detail` unless the status is 2xx. */
export async function fetchOrThrow(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not respond.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.detail ?? `The server responded with status ${response.status}.`);
}

/** Wrap the async `task` so that calls never overlap. Calls during a run cause one more run. */
export function coalesceCalls(task) {
  let isRunning = false, isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending) {
        isPending = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}

/** Fill the datalist of `input` with the stored handles that match its value. */
export function attachAuthorCompletion(input) {
  input.addEventListener("input", coalesceCalls(async () => {
    const url = `/try/authors?${new URLSearchParams({ like: input.value })}`;
    const result = await fetchOrThrow(url).then((response) => response.json(), () => null);
    if (result) input.list.replaceChildren(...result.handles.map((handle) => new Option("", handle)));
  }));
}

/** Show `message` in `element`, styled by `severity`: "info", "success" or "error". */
export function showStatus(element, message, severity) {
  element.textContent = message.trim();
  element.className = `notice ${severity}`;
}
