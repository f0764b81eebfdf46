// Shows Markdown, which the server parses. A draft is laid out together with the committed text before it, so its words
// already stand where they will stay.
import { parseMarkdown } from "./api.js";
import { copy, element } from "./dom.js";

function token(text, span) {
  const node = element("span", { className: span.settled ? "token" : "token unsettled" }, text);
  node.style.setProperty("--doubt", 1 - span.confidence);
  return node;
}

function listing(code, language) {
  const button = element("button", { type: "button", className: "copy-code" }, "Copy");
  button.addEventListener("click", () => copy(code.textContent, button));
  const bar = element("div", { className: "row actions faint" }, element("span", {}, language), button);
  return element("div", { className: "listing" }, bar, code);
}

/** Piece 0 is the committed text, and the others are the draft's spans. */
function build(node, spans) {
  if (!node.tag) return node.piece > 0 ? token(node.text, spans[node.piece - 1]) : node.text;
  const made = element(node.tag);
  for (const child of node.children) made.append(build(child, spans));
  if (node.start !== undefined) made.start = node.start;
  if (node.align) made.style.textAlign = node.align;
  if (node.href) Object.assign(made, { href: node.href, title: node.href, target: "_blank", rel: "noreferrer" });
  if (node.tag === "table") return element("div", { className: "scrolls" }, made);
  return node.tag === "pre" ? listing(made, node.language) : made;
}

const asPlainText = (pieces) => [{ tag: "p", children: pieces.map((text, piece) => ({ text, piece })) }];

export class Prose {
  #node;
  #wanted = null; // what to show next
  #shown = ""; // the committed text, if that is all that is shown
  #blocks = []; // what each of the node's children was built from

  constructor(node) {
    this.#node = node;
  }

  /** One request is under way at a time. Steps that come faster than its answers are skipped. */
  async show(committed, spans = []) {
    this.#wanted = { committed, spans };
    if (this.#node.ariaBusy) return;
    this.#node.ariaBusy = "true";
    while (this.#wanted) {
      const { committed, spans } = this.#wanted;
      this.#wanted = null;
      if (spans.length > 0 || committed !== this.#shown) await this.#layOut(committed, spans);
    }
    this.#node.ariaBusy = null;
  }

  async #layOut(committed, spans) {
    const pieces = [committed, ...spans.map((span) => span.text)];
    const tree = await parseMarkdown(pieces).catch(() => null);
    this.#shown = tree && spans.length === 0 ? committed : null;
    this.#draw(tree ?? asPlainText(pieces), spans);
  }

  /** Leaves the blocks that are unchanged, so that they can be selected and scrolled while the reply goes on. */
  #draw(tree, spans) {
    const blocks = tree.map((block) => JSON.stringify(block, (key, value) => (key === "piece" ? spans[value - 1] : value)));
    let kept = 0;
    while (kept < blocks.length && blocks[kept] === this.#blocks[kept]) kept += 1;
    while (this.#node.children.length > kept) this.#node.lastChild.remove();
    for (const block of tree.slice(kept)) this.#node.append(build(block, spans));
    this.#blocks = blocks;
  }
}
