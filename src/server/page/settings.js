// A conversation's settings. Each has the value of the field with its name, and an empty one leaves the server's default.
import { byId, element } from "./dom.js";

const DEFAULTS = { system: "", think: false, mode: "", adapter: "", steps: "", temperature: "" };

let adapters = [];

const property = (name) => (name === "think" ? "checked" : "value");

/** A new conversation starts with the settings that were chosen last. */
export function lastSettings() {
  try {
    return { ...DEFAULTS, ...JSON.parse(localStorage.getItem("fresco.settings")) };
  } catch {
    return { ...DEFAULTS }; // the browser allows no storage
  }
}

export function showSettings(settings) {
  const names = new Set(["", ...adapters, settings.adapter]);
  byId("adapter").replaceChildren(...[...names].map((value) => element("option", { value }, value || "None")));
  byId("adapter-row").hidden = names.size === 1;
  for (const name in DEFAULTS) byId(name)[property(name)] = settings[name];
  byId("system-line").textContent = settings.system && `System: ${settings.system}`;
}

/** Takes the adapters from the server's list of models. */
export function offerAdapters(models) {
  adapters = models.filter((model) => model.parent).map((model) => model.id);
}

/** Calls `changed` with all the settings whenever one of them gets a valid value. */
export function watchSettings(current, changed) {
  for (const name in DEFAULTS) {
    byId(name).addEventListener("change", ({ target }) => {
      if (!target.reportValidity()) return;
      const settings = { ...current(), [name]: target[property(name)] };
      changed(settings);
      localStorage.setItem("fresco.settings", JSON.stringify(settings));
    });
  }
}

export const withSystem = ({ system }, messages) => (system ? [{ role: "system", content: system }, ...messages] : messages);

export function requestFor(settings, messages) {
  // The server would answer without the adapter, as it takes any name for its model.
  if (settings.adapter && !adapters.includes(settings.adapter)) {
    throw new Error(`This server has no adapter ${settings.adapter}. Choose another in Settings.`);
  }
  const number = (text) => (text === "" ? undefined : Number(text));
  return {
    messages: withSystem(settings, messages),
    model: settings.adapter || undefined,
    enable_thinking: settings.think,
    mode: settings.mode || undefined,
    max_denoising_steps: number(settings.steps),
    temperature: number(settings.temperature),
  };
}
