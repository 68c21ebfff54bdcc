// Requests to the server. A failed request becomes an ApiError with the server's message.

const UNREACHABLE_MESSAGE =
  "The server does not answer. Start pancreaseg review again on the same port, open its address in a new tab, " +
  "and then try again here.";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.isConflict = status === 409;
  }
}

/** Move the token from the address to local storage, which all tabs of this origin share. */
function storeToken() {
  const url = new URL(location);
  if (!url.searchParams.has("token")) return;
  if (localStorage.getItem("token") !== url.searchParams.get("token")) sessionStorage.clear();
  localStorage.setItem("token", url.searchParams.get("token"));
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
}

/** `summary` identifies the case and the version of it that the user saw. */
async function sendRequest(path, summary = {}, options = {}) {
  const query = new URLSearchParams({ token: localStorage.getItem("token") ?? "" });
  for (const key of ["name", "revision", "mask_digest"]) if (summary[key]) query.set(key, summary[key]);
  const response = await fetch(`/api/${path}?${query}`, options).catch(() => {
    throw new ApiError(UNREACHABLE_MESSAGE);
  });
  if (!response.ok) throw new ApiError((await response.json()).error, response.status);
  return response;
}

export const getJson = async (path, summary) => (await sendRequest(path, summary)).json();
export const getBlob = async (path, summary) => (await sendRequest(path, summary)).blob();
export const getHu = async (path, summary) => new Int16Array(await (await sendRequest(path, summary)).arrayBuffer());

export async function postJson(path, summary, content) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) };
  return (await sendRequest(path, summary, options)).json();
}

storeToken();
