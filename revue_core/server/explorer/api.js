// Requests to the server. The token is kept only in this variable, never in a URL or in storage.
let token = "";
const TIMEOUT_MS = 60_000;

/** GET `path`, or POST `body` to it. On a validation error, the thrown error's `cause` lists the details. */
export async function sendRequest(path, body) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("The server is not responding. Check that it is running, then press Show.");
  });
  if (response.status === 401) {
    token = await promptForToken();
    return sendRequest(path, body);
  }
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  if (Array.isArray(detail)) throw new Error("The server rejected the request.", { cause: detail });
  throw new Error(detail ?? `The request failed with status ${response.status}.`);
}

function promptForToken() {
  const dialog = document.querySelector("#sign-in");
  const input = dialog.querySelector("input");
  dialog.querySelector("[role=alert]").hidden = !token;
  input.value = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(input.value), { once: true }));
}
