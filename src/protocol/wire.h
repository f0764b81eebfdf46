// What the writers of all protocols share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/json.h"
#include "fresco/events.h"

namespace fresco::protocol {

/// Returns a string for the ids of one response. It is unique, but not secret.
std::string random_tag();

/// These format an SSE frame. `named_frame` also names the event after the data's `type`.
std::string frame(const nlohmann::json& data);
std::string named_frame(const nlohmann::json& data);

/// Serializes a non-empty object without its closing brace, and adds `key`. The caller appends the value and the brace.
std::string open_member(const nlohmann::json& object, std::string_view key);

/// Returns a token's logprob and its alternatives, as OpenAI's chat and Ollama both spell them.
nlohmann::json odds_json(const TokenOdds& odds);

/// Appends a JSON list with `to_json(item)` for each item, and holds only one item's tree at a time.
template <class Items, class ToJson>
void write_list(const Items& items, const ToJson& to_json, std::string& text) {
  text += '[';
  for (const char* separator = ""; const auto& item : items) {
    text += separator;
    text += to_json_text(to_json(item));
    separator = ",";
  }
  text += ']';
}

}  // namespace fresco::protocol
