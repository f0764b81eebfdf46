// What the writers of all protocols share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/json.h"

namespace fresco::protocol {

/// For the ids of one answer. Unique, not secret.
std::string random_tag();

/// A server-sent event without a name, and one that is named after its `type`.
std::string frame(const nlohmann::json& data);
std::string named_frame(const nlohmann::json& data);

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
