#include "protocol/item_writer.h"

#include <utility>

#include "base/overloaded.h"

namespace fresco::protocol {

std::string ItemWriter::frames(int /*choice*/, const Event& event) {
  return std::visit(
      Overloaded{[&](const Started& started) { return start(started); },
                 [&](const Reasoning& more) { return add(more); }, [&](const Text& more) { return add(more); },
                 [&](const ToolCall& call) {
                   const std::string opened = add(call);
                   return opened + close_last();
                 },
                 [&](const Finished& finished) {
                   const std::string closed = close_last();
                   return closed + finish(items_, finished);
                 },
                 [](const auto& /*progress*/) { return std::string(); }},
      event);
}

std::string ItemWriter::body(std::span<const Reply> replies) const {
  const Reply& reply = replies.front();
  std::vector<Item> items;
  if (!reply.reasoning.empty()) items.emplace_back(Reasoning{reply.reasoning});
  if (!reply.text.empty()) items.emplace_back(Text{reply.text});
  items.insert(items.end(), reply.calls.begin(), reply.calls.end());
  return whole(items, reply.finished);
}

template <class Kind>
std::string ItemWriter::add(const Kind& piece) {
  std::string frames;
  if (!last_is_open_ || !std::holds_alternative<Kind>(items_.back())) {
    frames = close_last();
    frames += open(static_cast<int>(items_.size()), piece);
    items_.emplace_back(piece);
    last_is_open_ = true;
  } else if constexpr (!std::is_same_v<Kind, ToolCall>) {
    std::get<Kind>(items_.back()).text += piece.text;
  }
  return frames + grow(static_cast<int>(items_.size()) - 1, piece);
}

std::string ItemWriter::close_last() {
  return std::exchange(last_is_open_, false) ? close(static_cast<int>(items_.size()) - 1, items_.back()) : "";
}

}  // namespace fresco::protocol
