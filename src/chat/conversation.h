// Clients send results as they finish, put other messages between a call and its result, and cut one turn of the model
// into several messages. The prompt has no call ids, so only the order tells the model which result is whose. This
// step brings a conversation into that order, and loses none of its messages.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "fresco/request.h"

namespace fresco {

struct ToolResult {
  std::string_view tool;
  /// Null stands for a result that never came, and keeps the later ones beside their own calls.
  const Message* message = nullptr;
};

/// A message of the user or the system; or all that the model wrote in one go, with the results of its calls.
struct Round {
  Role role = Role::user;                ///< Never `tool`.
  std::vector<const Message*> messages;  ///< Only the model's round can have several, or none.
  std::vector<ToolResult> results;       ///< In the order of the calls, and then those that answer no call.

  [[nodiscard]] bool has_calls() const;
};

/// The rounds refer to `messages`.
std::vector<Round> arrange_conversation(std::span<const Message> messages);

}  // namespace fresco
