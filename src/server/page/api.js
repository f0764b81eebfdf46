// The calls to the server. The key lives in its field alone, and is never stored.
import { byId } from "./dom.js";

async function call(path, body, signal) {
  const key = byId("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key-row").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That API key is wrong." : "This server needs an API key.");
  }
  const { error } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(error?.message ?? `The server answered ${status}.`), { status, code: error?.code });
}

export const listModels = async () => (await (await call("models")).json()).data;

/** Returns the Markdown tree of the pieces' text. Each of its text nodes says which piece it came from. */
export const parseMarkdown = async (pieces) => (await call("markdown", { pieces })).json();

/** Yields the chunks of a chat completion, with its drafts. */
export async function* streamChat(request, signal) {
  const response = await call("chat/completions", { ...request, stream: true, x_diffusion_drafts: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection broke before the reply was whole.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((each) => each.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
