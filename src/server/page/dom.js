// Text from the user and the model only ever enters the page as text nodes.
export const byId = (id) => document.getElementById(id);
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
export const say = (text) => (byId("status").textContent = text);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function onClick(parent, selector, action) {
  parent.querySelector(selector).addEventListener("click", action);
}

/** Enter submits the text's form, and Shift-Enter breaks the line. */
export function onEnter(textarea, action) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    action();
  });
}

/** This works where navigator.clipboard does not exist: on a server that is reached by plain HTTP over the network. */
export function copy(text, button) {
  const field = element("textarea", { className: "offscreen", value: text, readOnly: true });
  document.body.append(field);
  field.select();
  button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  field.remove();
  button.focus();
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

export function download(name, json) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(json, null, 2) + "\n"], { type: "application/json" }));
  element("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
