// The views of a conversation's messages, which are OpenAI's. `actions` has what their buttons do.
import { copy, element, fromTemplate, onClick, onEnter } from "./dom.js";
import { Prose } from "./prose.js";

const partsOf = ({ content }) => (Array.isArray(content) ? content : [{ type: "text", text: content }]);
export const textOf = (message) => partsOf(message).map((part) => part.text ?? "").join("");
export const imagesOf = (message) => partsOf(message).flatMap((part) => part.image_url?.url ?? []);

export function userMessage(text, images) {
  const parts = [...images.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text }];
  return { role: "user", content: images.length > 0 ? parts : text };
}

/** Puts an editor in the place of a turn's text. `accept` gets the new text, and returns whether it took it. */
function offerEditing(turn, message, label, accept) {
  onClick(turn, ".edit", () => {
    const editor = fromTemplate("editor");
    const field = editor.querySelector("textarea");
    const covered = turn.querySelectorAll(":scope > :is(.body, .actions)");
    const close = () => {
      editor.remove();
      for (const node of covered) node.hidden = false;
      turn.querySelector(".edit").focus();
    };
    editor.querySelector(".primary").textContent = label;
    editor.addEventListener("submit", (event) => {
      event.preventDefault();
      if (accept(field.value)) close();
    });
    editor.addEventListener("keydown", (event) => event.key === "Escape" && close());
    onClick(editor, ".cancel", close);
    onEnter(field, () => editor.requestSubmit());
    for (const node of covered) node.hidden = true;
    turn.append(editor);
    field.value = textOf(message);
    field.focus();
  });
}

export class Question {
  node = fromTemplate("question");

  constructor(message, actions) {
    const text = this.node.querySelector("p");
    text.textContent = textOf(message);
    text.before(...imagesOf(message).map((src) => element("img", { src, alt: "Your image" })));
    offerEditing(this.node, message, "Send", (edited) => actions.editQuestion(message, edited));
    onClick(this.node, ".regenerate", actions.regenerate);
  }
}

/** A reply keeps each of its steps until the page is closed, so that it can be shown again. */
export class Reply {
  node = fromTemplate("reply");
  #message;
  #steps = [];
  #summary = "";
  #isDrafting = false;
  #thought = new Prose(this.node.querySelector(".thought"));
  #answer = new Prose(this.node.querySelector(".answer"));
  #slider = this.node.querySelector(".replay");

  constructor(message, actions) {
    this.#message = message;
    this.#slider.addEventListener("input", () => this.#show(this.#slider.valueAsNumber));
    offerEditing(this.node, message, "Save", (edited) => actions.editReply(message, edited));
    onClick(this.node, ".copy", ({ target }) => copy(message.content, target));
    onClick(this.node, ".regenerate", actions.regenerate);
    onClick(this.node, ".continue", actions.continue);
    this.refresh();
  }

  start() {
    this.node.querySelector(".steps").hidden = false;
    this.node.querySelector("details").open = true;
    this.#slider.disabled = true;
    this.#summary = "";
    this.refresh();
  }

  /** Adds a chunk to the message. */
  add({ choices: [{ delta }], timings }) {
    const message = this.#message;
    if (delta.reasoning_content) message.reasoning_content = (message.reasoning_content ?? "") + delta.reasoning_content;
    message.content += delta.content ?? "";
    if (timings) {
      const speed = timings.predicted_per_second.toFixed(0);
      this.#summary = `${timings.predicted_n} tokens in ${timings.steps} steps, ${speed} tokens/s`;
    }
    const draft = delta["x-diffusion-draft"];
    if (draft) {
      const { block, step, spans } = draft;
      const [thoughtEnd, answerEnd] = [message.reasoning_content?.length ?? 0, message.content.length];
      this.#steps.push({ block, step, spans, thoughtEnd, answerEnd });
      this.#isDrafting = true;
      this.#show(this.#steps.length - 1);
    } else if (!this.#isDrafting) {
      // A block's text comes in several chunks. Its last draft stays until the next one, so the text never shrinks.
      this.refresh();
    }
  }

  finish() {
    this.#isDrafting = false;
    this.#slider.max = this.#steps.length;
    this.#slider.disabled = this.#steps.length === 0;
    this.refresh();
  }

  /** Shows the text as it was committed, which is one past the last step. */
  refresh() {
    this.#slider.value = this.#steps.length;
    this.#show(this.#steps.length);
  }

  #show(index) {
    const step = this.#steps[index];
    const spans = step?.spans ?? [];
    const thought = (this.#message.reasoning_content ?? "").slice(0, step?.thoughtEnd);
    const thoughtSpans = spans.filter((span) => span.thought);
    this.node.querySelector("details").hidden = !thought && thoughtSpans.length === 0;
    this.#thought.show(thought, thoughtSpans);
    this.#answer.show(this.#message.content.slice(0, step?.answerEnd), spans.filter((span) => !span.thought));
    const caption = step ? `block ${step.block + 1}, step ${step.step + 1}` : this.#summary;
    this.node.querySelector(".caption").textContent = caption;
    this.#slider.ariaValueText = caption;
  }
}
