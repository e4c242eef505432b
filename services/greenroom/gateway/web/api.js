// The gateway's HTTP API, which /openapi.json describes.

const RECONNECT_MILLISECONDS = 2000;

export class ApiError extends Error {
  constructor({ message, status = "UNAVAILABLE", faults = [] }) {
    super(message);
    Object.assign(this, { status, faults });
  }
}

export const token = {
  key: "greenroom.token",
  get: () => localStorage.getItem(token.key),
  set: (secret) => (secret ? localStorage.setItem(token.key, secret) : localStorage.removeItem(token.key)),
};

export const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
export const pathOf = (collection, id) => `${collection}/${encodeURIComponent(id)}`;

async function request(path, { query = {}, body, signal }) {
  const headers = { ...(token.get() && { authorization: `Bearer ${token.get()}` }), ...(body && { "content-type": "application/json" }) };
  const options = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal };
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, options).catch(unreachable);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(error?.message ? error : { message: error ?? `The gateway answered ${response.status}.` });
}

function unreachable(cause) {
  throw cause.name === "AbortError" ? cause : new ApiError({ message: "The gateway cannot be reached. Is the mesh up?" });
}

export const get = async (path, query, signal) => (await request(path, { query, signal })).json();
export const post = async (path, body = {}, signal) => (await request(path, { body, signal })).json();

/** The messages of a streaming method. EventSource could send neither a token nor a body. */
export async function* events(path, options) {
  const reader = (await request(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(unreachable);
    if (done) unreachable(new Error());
    const parts = (rest + value).split("\n\n");
    rest = parts.pop();
    for (const data of parts.map((part) => part.replace(/^data: /, ""))) {
      if (data === "[DONE]") return;
      const message = JSON.parse(data);
      if (message.error) throw new ApiError(message.error);
      yield message;
    }
  }
}

/** The updates of a Watch method. After a break it says so, and asks for the log from the last line that it has. */
export async function* watch(path, query, signal, onBreak) {
  for (let seen = 0; ; ) {
    try {
      for await (const update of events(`${path}:watch`, { query: { ...query, after_event: seen }, signal })) {
        seen += update.events.length;
        yield update;
      }
      return;
    } catch (error) {
      if (error.status !== "UNAVAILABLE") throw error;
      onBreak(error);
      await new Promise((resume) => setTimeout(resume, RECONNECT_MILLISECONDS));
    }
  }
}
