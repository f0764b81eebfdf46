// Text from the user and the model only ever enters the page as text nodes.
const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const say = (text) => (byId("status").textContent = text);

let history = [];
let images = []; // data URLs, for the next message
let running = null; // the reply's AbortController

/** A reply on the page, which keeps each step so that it can be shown again. */
class Reply {
  thought = "";
  answer = "";
  #steps = [];
  #summary = "";
  node = byId("reply").content.firstElementChild.cloneNode(true);
  #slider = this.node.querySelector(".replay");

  constructor() {
    this.#slider.addEventListener("input", () => this.#show(this.#slider.valueAsNumber));
  }

  add({ delta }, timings) {
    const draft = delta["x-diffusion-draft"];
    this.thought += delta.reasoning_content ?? "";
    this.answer += delta.content ?? "";
    if (draft) {
      const { block, step, spans } = draft;
      this.#steps.push({ block, step, spans, thoughtEnd: this.thought.length, answerEnd: this.answer.length });
    }
    if (timings) {
      const speed = timings.predicted_per_second.toFixed(0);
      this.#summary = `${timings.predicted_n} tokens in ${timings.steps} steps, ${speed} tokens/s`;
    }
    this.#show(this.#steps.length - (draft ? 1 : 0));
  }

  finish() {
    this.#slider.max = this.#steps.length;
    this.#slider.value = this.#steps.length;
    this.#slider.disabled = this.#steps.length === 0;
    this.#show(this.#steps.length);
  }

  /** One past the last step is the text as it was committed. */
  #show(index) {
    const step = this.#steps[index];
    const thought = this.node.querySelector(".thought");
    const answer = this.node.querySelector(".answer");
    thought.textContent = this.thought.slice(0, step?.thoughtEnd);
    answer.textContent = this.answer.slice(0, step?.answerEnd);
    for (const span of step?.spans ?? []) {
      const token = element("span", { textContent: span.text, className: span.settled ? "token" : "token unsettled" });
      token.style.setProperty("--doubt", 1 - span.confidence);
      (span.thought ? thought : answer).append(token);
    }
    const caption = step ? `block ${step.block + 1}, step ${step.step + 1}` : this.#summary;
    this.node.querySelector(".caption").textContent = caption;
    this.#slider.ariaValueText = caption;
  }
}

async function call(path, options = {}) {
  const key = byId("key").value.trim();
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key-row").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That API key is wrong." : "This server needs an API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function* chunksOf(response) {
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

async function streamReply(messages, reply) {
  const turns = byId("turns");
  const body = { messages, stream: true, x_diffusion_drafts: true, enable_thinking: byId("think").checked };
  const response = await call("chat/completions", { method: "POST", body: JSON.stringify(body), signal: running.signal });
  for await (const { choices, timings } of chunksOf(response)) {
    const wasAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
    reply.add(choices[0], timings);
    if (wasAtEnd) turns.scrollTop = turns.scrollHeight;
    if (choices[0].finish_reason === "length") say("The reply reached the limit on tokens.");
  }
}

async function send() {
  const [text, attached, conversation] = [byId("message").value, images, history];
  if (!text.trim() && attached.length === 0) return;
  const content = [...attached.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text }];
  const question = element("article", { className: "question", ariaLabel: "Your message" });
  question.append(...attached.map((src) => element("img", { src, alt: "Your image" })), element("p", { textContent: text }));
  const reply = new Reply();
  byId("turns").append(question, reply.node);
  reply.node.scrollIntoView();
  byId("message").value = "";
  setImages([]);
  say("");
  running = new AbortController();
  byId("send").textContent = "Stop";
  try {
    await streamReply([...conversation, { role: "user", content }], reply);
  } catch (error) {
    if (error.name !== "AbortError") say(error.message);
  }
  running = null;
  byId("send").textContent = "Send";
  reply.finish();
  if (reply.answer || reply.thought) {
    conversation.push({ role: "user", content }, { role: "assistant", content: reply.answer });
  } else if (conversation === history) {
    // Nothing came of it, so the message goes back to be sent again.
    question.remove();
    reply.node.remove();
    byId("message").value = text + byId("message").value;
    setImages([...attached, ...images]);
  }
}

function setImages(urls) {
  images = urls;
  const buttons = urls.map((src, index) => {
    const button = element("button", { type: "button", title: "Remove this image" });
    button.append(element("img", { src, alt: "Remove this image" }));
    button.addEventListener("click", () => {
      setImages(images.toSpliced(index, 1));
      byId("message").focus();
    });
    return button;
  });
  byId("attached").replaceChildren(...buttons);
}

async function attach(files) {
  for (const file of [...files]) {
    if (!byId("files").accept.split(",").includes(file.type)) {
      say(`${file.name} is no PNG, JPEG, WebP or GIF image.`);
      continue;
    }
    const reader = new FileReader();
    await new Promise((onloadend) => Object.assign(reader, { onloadend }).readAsDataURL(file));
    if (reader.error) say(`${file.name} cannot be read: ${reader.error.message}`);
    else setImages([...images, reader.result]);
  }
}

async function showModel() {
  try {
    byId("model").textContent = (await (await call("models")).json()).data[0].id;
    say("");
  } catch (error) {
    say(error.message);
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) send();
});
byId("clear").addEventListener("click", () => {
  history = [];
  running?.abort();
  byId("turns").replaceChildren(byId("welcome"));
  byId("message").focus();
});
byId("key").addEventListener("change", showModel);
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => attach(target.files).then(() => (target.value = "")));
addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
addEventListener("paste", (event) => attach(event.clipboardData.files));
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length > 0) event.preventDefault();
  attach(event.dataTransfer.files);
});
showModel();
