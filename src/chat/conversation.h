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
  /// Null stands for a result that never came. The placeholder keeps later results lined up with their calls.
  const Message* message = nullptr;
};

/// A round is either one user or system message, or all that the model wrote in one go with the results of its calls.
struct Round {
  Role role = Role::user;                ///< Never `tool`.
  std::vector<const Message*> messages;  ///< Only the model's round can have several, or none.
  std::vector<ToolResult> results;  ///< These are in the order of the calls. Results that answer no call come last.

  [[nodiscard]] bool has_calls() const;
};

/// The rounds point into `messages`, which must outlive them.
std::vector<Round> arrange_conversation(std::span<const Message> messages);

}  // namespace fresco
