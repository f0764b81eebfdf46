// What the writers of all protocols share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace fresco::protocol {

/// For the ids of one answer. Unique, not secret.
std::string random_tag();

/// A server-sent event without a name, and one that is named after its `type`.
std::string frame(const nlohmann::json& data);
std::string named_frame(const nlohmann::json& data);

}  // namespace fresco::protocol
