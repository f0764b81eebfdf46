#include <algorithm>
#include <utility>

#include "base/overloaded.h"
#include "engine/channel.h"
#include "fresco/engine.h"

namespace fresco {
namespace {

/// Longer waits are cut to this, as `milliseconds::max()` would overflow the clock.
constexpr std::chrono::milliseconds kLongestWait = std::chrono::years(1);

}  // namespace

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

void Channel::send(Event event, Completion complete) {
  const std::scoped_lock lock(mutex_);
  if (std::holds_alternative<Finished>(event)) ended_ = true;
  events_.emplace_back(std::move(event), std::move(complete));
  changed_.notify_one();
}

void Channel::fail(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  error_.emplace(ours != nullptr ? ours->kind() : ErrorKind::generation, error.what());
  changed_.notify_one();
}

std::optional<Event> Channel::receive(std::chrono::milliseconds wait) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::min(wait, kLongestWait), [&] { return !events_.empty() || error_ || finished_; });
  if (events_.empty()) {
    if (error_) throw Error(error_->first, error_->second);
    return {};
  }
  auto [event, complete] = std::move(events_.front());
  events_.pop_front();
  if (const auto* last = std::get_if<Finished>(&event)) finished_ = *last;
  lock.unlock();
  if (complete) complete(event);
  return std::move(event);
}

std::optional<Finished> Channel::finished() {
  const std::scoped_lock lock(mutex_);
  return finished_;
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

Reply Stream::collect() {
  Reply reply;
  while (true) {
    if (const std::optional<Finished> finished = channel_->finished()) {
      reply.finished = *finished;
      return reply;
    }
    if (const std::optional<Event> event = next(kLongestWait)) reply.add(*event);
  }
}

void Stream::cancel() {
  if (channel_) channel_->cancel();
}

}  // namespace fresco
