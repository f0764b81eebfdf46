// Ties the page together: the open conversation, the reply that is being written, and the list.
import { listModels, streamChat } from "./api.js";
import { byId, download, fromTemplate, onClick, onEnter, say } from "./dom.js";
import { images, setImages } from "./pictures.js";
import { releaseHeight, showEnd } from "./scrolling.js";
import { lastSettings, offerAdapters, requestFor, showSettings, watchSettings, withSystem } from "./settings.js";
import * as store from "./store.js";
import { Question, Reply, imagesOf, textOf, userMessage } from "./turns.js";

const SAVE_MILLISECONDS = 1000; // how often a reply is saved as it grows
const RETRY_MILLISECONDS = 1000; // how often to ask a server that is loading

let conversation = store.newConversation(lastSettings());
let running = null; // {controller, ended}, while a reply is written
let shownList = ""; // the list is only drawn when it changes, so that it keeps the focus
const views = new WeakMap(); // by message

const isEmptyReply = (message) => message.role === "assistant" && !message.content && !message.reasoning_content;

// Showing

function viewOf(message) {
  if (!views.has(message)) views.set(message, new (message.role === "user" ? Question : Reply)(message, actions));
  return views.get(message);
}

function showTurns() {
  releaseHeight();
  byId("turns").replaceChildren(...conversation.messages.map((message) => viewOf(message).node));
}

// The list

const reportStorageError = (error) => say(`This browser cannot keep conversations: ${error.message || error.name}`);

function titleOf({ messages }) {
  const text = textOf(messages[0]).trim().split("\n")[0];
  return [...text].slice(0, 60).join("") || "A picture";
}

function listEntry({ id, title }) {
  const entry = fromTemplate("entry");
  const link = Object.assign(entry.querySelector("a"), { href: `#${id}`, textContent: title, title });
  if (id === conversation.id) link.ariaCurrent = "page";
  link.addEventListener("click", () => (byId("show-chats").ariaExpanded = "false"));
  onClick(entry, ".export", exportConversation);
  onClick(entry, ".delete", deleteConversation);
  return entry;
}

async function showList() {
  const summaries = await store.list();
  const wanted = JSON.stringify([conversation.id, summaries], ["id", "title"]);
  if (wanted !== shownList) byId("list").replaceChildren(...summaries.map(listEntry));
  shownList = wanted;
}

const keptMessages = () => conversation.messages.filter((message) => !isEmptyReply(message));

/** Stores the conversation, and puts it into the address so that a reload opens it. An empty one is not kept. */
async function save() {
  const saved = conversation;
  const isEmpty = saved.messages.length === 0;
  if (isEmpty && saved.revision === 0) return;
  try {
    await (isEmpty ? store.remove(saved.id) : store.save(saved, titleOf(saved), keptMessages()));
    if (saved === conversation) history.replaceState(null, "", isEmpty ? location.pathname : `#${saved.id}`);
    await showList();
  } catch (error) {
    reportStorageError(error);
  }
}

async function stopReply() {
  running?.controller.abort();
  await running?.ended;
}

/** Opens a stored conversation, or a new one if there is none with this id. */
async function open(id) {
  await stopReply();
  say("");
  const stored = id && (await store.load(id).catch(reportStorageError));
  conversation = stored || store.newConversation(lastSettings());
  history.replaceState(null, "", stored ? `#${id}` : location.pathname);
  byId("show-chats").ariaExpanded = "false";
  showSettings(conversation.settings);
  showTurns();
  showEnd();
  byId("message").focus();
  await showList().catch(reportStorageError);
}

function exportConversation() {
  const name = titleOf(conversation).replace(/[^\p{L}\p{N}]+/gu, " ").trim() || "conversation";
  download(`${name}.json`, withSystem(conversation.settings, keptMessages()));
}

async function deleteConversation() {
  if (!confirm(`Delete "${titleOf(conversation)}"?`)) return;
  await stopReply();
  await store.remove(conversation.id).then(() => open(null), reportStorageError);
}

// Replies

async function streamReply(request, view, signal) {
  let savedAt = performance.now();
  for await (const chunk of streamChat(request, signal)) {
    view.add(chunk);
    const [{ delta, finish_reason }] = chunk.choices;
    if (finish_reason === "length") say("The reply was cut short. Continue takes it up, if the context has room.");
    if (delta.content && performance.now() - savedAt > SAVE_MILLISECONDS) {
      savedAt = performance.now();
      save();
    }
  }
}

function showRunning(isRunning) {
  byId("send").textContent = isRunning ? "Stop" : "Send";
  byId("turns").ariaBusy = String(isRunning);
}

/**
 * Has the model answer `messages`, or go on from the last of them if that is its own. If nothing comes, the conversation
 * becomes `otherwise`, and the result is false.
 */
async function generate(messages, { otherwise = messages, fields = {} } = {}) {
  const continues = messages.at(-1).role === "assistant";
  const reply = continues ? messages.at(-1) : { role: "assistant", content: "" };
  const view = viewOf(reply);
  const { promise: ended, resolve: end } = Promise.withResolvers();
  running = { controller: new AbortController(), ended };
  conversation.messages = continues ? messages : [...messages, reply];
  // A reply that is being replaced stays stored until the new one has text.
  if (otherwise.length <= messages.length) save();
  say("");
  showRunning(true);
  view.start();
  showTurns();
  showEnd();
  try {
    const request = { ...requestFor(conversation.settings, messages), continue_final_message: continues, ...fields };
    await streamReply(request, view, running.controller.signal);
  } catch (error) {
    const isTooLong = error.code === "context_length_exceeded";
    if (isTooLong) say(`${error.message}. You can also edit an earlier message, or start a new chat.`);
    else if (error.name !== "AbortError") say(error.message);
  }
  view.finish();
  if (isEmptyReply(reply)) {
    conversation.messages = otherwise;
    showTurns();
  }
  await save();
  running = null;
  showRunning(false);
  end();
  return !isEmptyReply(reply);
}

async function send() {
  const [text, attached] = [byId("message").value, images];
  if (running || (!text.trim() && attached.length === 0)) return;
  byId("message").value = "";
  setImages([]);
  byId("show-chats").ariaExpanded = "false";
  const before = conversation.messages;
  if (await generate([...before, userMessage(text, attached)], { otherwise: before })) return;
  // Nothing came of it, so the message goes back to be sent again.
  byId("message").value = text + byId("message").value;
  setImages([...attached, ...images]);
}

/** What the buttons of a turn do. Those that start a reply are hidden meanwhile, so the focus goes to Stop. */
const actions = {
  regenerate() {
    const before = conversation.messages;
    const asked = before.at(-1).role === "assistant" ? before.slice(0, -1) : before;
    generate(asked, { otherwise: before, fields: { seed: -1 } }); // a server's --seed would repeat the reply
    byId("send").focus();
  },

  continue() {
    generate(conversation.messages);
    byId("send").focus();
  },

  /** If later questions follow, the edit starts a conversation of its own, and the old one stays in the list. */
  editQuestion(message, text) {
    if (running || (!text.trim() && imagesOf(message).length === 0)) return false;
    const index = conversation.messages.indexOf(message);
    const earlier = conversation.messages.slice(0, index);
    const isLast = index === conversation.messages.findLastIndex(({ role }) => role === "user");
    if (!isLast) conversation = store.newConversation(conversation.settings);
    generate([...earlier, userMessage(text, imagesOf(message))]);
    byId("send").focus();
    return true;
  },

  editReply(message, content) {
    if (running || !content.trim()) return false;
    const edited = { ...message, content };
    conversation.messages = conversation.messages.map((each) => (each === message ? edited : each));
    showTurns();
    viewOf(edited).node.querySelector(".edit").focus();
    save();
    return true;
  },
};

// Starting

/** Asks for the model and its adapters, and lays out any reply that had to wait for a key. */
async function connect() {
  try {
    const models = await listModels();
    offerAdapters(models);
    showSettings(conversation.settings);
    if (!running) conversation.messages.forEach((message) => viewOf(message).refresh?.());
    byId("model").textContent = models[0].id;
    return true;
  } catch (error) {
    say(error.message);
    if (error.status === 503) setTimeout(reconnect, RETRY_MILLISECONDS);
    return false;
  }
}

const reconnect = async () => (await connect()) && say("");

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) stopReply();
  else send();
});
onEnter(byId("message"), send);
onClick(document, "#clear", () => open(null));
onClick(document, "#show-settings", () => byId("settings").showModal());
onClick(document, "#show-chats", ({ target }) => (target.ariaExpanded = String(target.ariaExpanded !== "true")));
byId("settings").addEventListener("close", () => showSettings(conversation.settings));
watchSettings(
  () => conversation.settings,
  (settings) => {
    conversation.settings = settings;
    save();
  },
);
byId("key").addEventListener("change", reconnect);
addEventListener("hashchange", () => open(location.hash.slice(1)));
addEventListener("keydown", (event) => event.key === "Escape" && !byId("settings").open && stopReply());
await open(location.hash.slice(1));
await connect();
