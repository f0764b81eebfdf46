#include "chat/conversation.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

namespace fresco {
namespace {

constexpr std::string_view kUnknownTool = "unknown";

struct AnsweredCall {
  const ToolCall* call;
  std::vector<const Message*> results;
};

/// The calls of one round that share an id or a name. Results answer them in order, and any extra results go to the
/// last call.
class CallQueue {
 public:
  void add(std::size_t round, AnsweredCall& call) {
    // Some clients number their calls afresh in each turn, so a later round takes the id over.
    if (round != round_) *this = {};
    round_ = round;
    calls_.push_back(&call);
  }

  AnsweredCall& next_unanswered() {
    while (next_ + 1 < calls_.size() && !calls_[next_]->results.empty()) ++next_;
    return *calls_[next_];
  }

 private:
  std::size_t round_ = 0;
  std::vector<AnsweredCall*> calls_;
  std::size_t next_ = 0;
};

class Arranger {
 public:
  void add(const Message& message) {
    if (message.role == Role::tool) {
      add_result(message);
    } else {
      add_message(message);
    }
    last_role_ = message.role;
  }

  std::vector<Round> finish() && {
    for (std::size_t index = 0; index < rounds_.size(); ++index) {
      std::vector<ToolResult>& results = rounds_[index].results;
      const std::vector<ToolResult> paired = results_in_order(calls_of_round_[index]);
      results.insert(results.begin(), paired.begin(), paired.end());
    }
    return std::move(rounds_);
  }

 private:
  using Queues = std::unordered_map<std::string_view, CallQueue>;

  void open_round(Role role) {
    rounds_.push_back({.role = role});
    calls_of_round_.emplace_back();
  }

  void add_message(const Message& message) {
    const bool continues_round = message.role == Role::assistant && last_role_ == Role::assistant;
    if (!continues_round) open_round(message.role);
    rounds_.back().messages.push_back(&message);
    if (message.role != Role::assistant) return;

    const std::size_t round = rounds_.size() - 1;
    for (const ToolCall& call : message.calls) {
      AnsweredCall& entry = calls_.emplace_back(&call);
      calls_of_round_.back().push_back(&entry);
      by_id_[call.id].add(round, entry);
      by_name_[call.name].add(round, entry);
      by_name_[""].add(round, entry);
    }
  }

  void add_result(const Message& result) {
    if (AnsweredCall* call = find_call(result)) {
      call->results.push_back(&result);
      return;
    }
    if (rounds_.empty() || rounds_.back().role != Role::assistant) open_round(Role::assistant);
    const std::string_view tool = result.tool_name.empty() ? kUnknownTool : result.tool_name;
    rounds_.back().results.push_back({tool, &result});
  }

  /// A result without an id answers the next call of its tool. If it names no tool either, it answers the next call of
  /// any tool.
  AnsweredCall* find_call(const Message& result) {
    const bool has_id = !result.call_id.empty();
    Queues& queues = has_id ? by_id_ : by_name_;
    const auto queue = queues.find(has_id ? result.call_id : result.tool_name);
    if (queue == queues.end()) return nullptr;
    AnsweredCall& call = queue->second.next_unanswered();
    return has_id || call.results.empty() ? &call : nullptr;
  }

  /// Extra results for a call come last, or the model would take them for the results of the next call.
  static std::vector<ToolResult> results_in_order(const std::vector<AnsweredCall*>& calls) {
    std::vector<ToolResult> results;
    std::vector<ToolResult> surplus;
    for (const AnsweredCall* entry : calls) {
      const std::string_view tool = entry->call->name;
      results.push_back({tool, entry->results.empty() ? nullptr : entry->results.front()});
      for (std::size_t i = 1; i < entry->results.size(); ++i) surplus.push_back({tool, entry->results[i]});
    }
    while (surplus.empty() && !results.empty() && results.back().message == nullptr) results.pop_back();
    results.insert(results.end(), surplus.begin(), surplus.end());
    return results;
  }

  std::vector<Round> rounds_;
  std::vector<std::vector<AnsweredCall*>> calls_of_round_;
  std::deque<AnsweredCall> calls_;
  Queues by_id_;
  Queues by_name_;
  Role last_role_ = Role::user;
};

}  // namespace

bool Round::has_calls() const {
  return std::ranges::any_of(messages, [](const Message* message) { return !message->calls.empty(); });
}

std::vector<Round> arrange_conversation(std::span<const Message> messages) {
  Arranger arranger;
  for (const Message& message : messages) arranger.add(message);
  return std::move(arranger).finish();
}

}  // namespace fresco
