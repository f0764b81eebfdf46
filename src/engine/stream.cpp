#include <utility>

#include "base/overloaded.h"
#include "engine/channel.h"
#include "fresco/engine.h"

namespace fresco {

void Reply::add(const Event& event) {
  std::visit(
      Overloaded{[&](const Reasoning& more) { reasoning += more.text; },
                 [&](const Text& more) {
                   text += more.text;
                   odds.insert(odds.end(), more.odds.begin(), more.odds.end());
                 },
                 [&](const ToolCall& call) { calls.push_back(call); }, [&](const LabelLogits& read) { labels = read; },
                 [&](const Finished& last) { finished = last; }, [](const auto& /*progress*/) {}},
      event);
}

Stream::Stream(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this != &other) {
    cancel();
    channel_ = std::move(other.channel_);
  }
  return *this;
}

Stream::~Stream() { cancel(); }

std::optional<Event> Stream::next(std::chrono::milliseconds wait) { return channel_->receive(wait); }

bool Stream::done() const { return channel_->drained(); }

Stream::Iterator& Stream::Iterator::operator++() {
  while (!stream_->done()) {
    if (std::optional<Event> event = stream_->next(std::chrono::milliseconds::max())) {
      event_ = std::move(*event);
      return *this;
    }
  }
  stream_ = nullptr;
  return *this;
}

Reply Stream::collect() {
  Reply reply;
  while (true) {
    if (const std::optional<Finished> finished = channel_->finished()) {
      reply.finished = *finished;
      return reply;
    }
    if (const std::optional<Event> event = next(std::chrono::milliseconds::max())) reply.add(*event);
  }
}

void Stream::cancel() {
  if (channel_) channel_->cancel();
}

}  // namespace fresco
