#include "server/relay.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "protocol/failure.h"

namespace fresco::server {
namespace {

/// How soon a hang-up is noticed: well within a step.
constexpr std::chrono::milliseconds kPoll{5};
/// Proxies and clients give up on a stream that stays silent.
constexpr double kPingSeconds = 10;
constexpr std::size_t kMaxHeldBytes = 64U << 10U;

}  // namespace

Relay::Relay(Services& services, std::shared_ptr<Engine> engine, protocol::Call call, const Exchange& exchange)
    : services_(services),
      engine_(std::move(engine)),
      path_(exchange.path()),
      client_gone_(exchange.hang_up_test()),
      writer_(std::move(call.writer)),
      streams_(engine_->submit(call.request, call.choices)),
      replies_(call.choices) {}

// The log has counts and fresco's own messages, and nothing that a client wrote.
Relay::~Relay() {
  streams_.clear();
  int written = 0;
  for (const Reply& reply : replies_) written += reply.finished.usage.completion_tokens;
  services_.metrics.count_request(outcome_);
  const std::string counts =
      fmt::format(": {} tokens after a prompt of {}", written, replies_[0].finished.usage.prompt_tokens);
  const bool looped = std::ranges::any_of(replies_, [](const Reply& reply) { return reply.finished.looped; });
  services_.log(fmt::format("{} {} in {:.2f}s{}{}", path_, outcome_, queued_.seconds(), written > 0 ? counts : error_,
                            looped ? "; ended in a loop" : ""));
}

std::string Relay::collect() {
  if (follow([](int /*choice*/, const Event* /*event*/) { return true; })) return writer_->body(replies_);
  // A client that has closed only its sending side can still read this.
  throw protocol::Failure(499, "client_closed",
                          "the request was cancelled by a hang-up; keep the connection open both ways");
}

// A block's events come in a burst, and go out in one write.
void Relay::stream(const Exchange::Send& send) {
  Stopwatch silence;
  std::string frames;
  const auto forward = [&](int choice, const Event* event) {
    if (event != nullptr) frames += writer_->frames(choice, *event);
    if (frames.empty() && silence.seconds() >= kPingSeconds) frames = ": ping\n\n";
    if (frames.empty() || (event != nullptr && frames.size() < kMaxHeldBytes)) return true;
    silence = {};
    return send(std::exchange(frames, {}));
  };
  try {
    if (follow(forward)) send(frames + writer_->last_frames(replies_));
  } catch (const std::exception& error) {
    send(frames + writer_->error_frame(protocol::Failure::from(error)));
  }
}

bool Relay::follow(const std::function<bool(int choice, const Event* event)>& visit) {
  try {
    for (int choice = 0; choice < std::ssize(streams_);) {
      services_.lifecycle.check_not_aborted();
      std::optional<Event> event = streams_[choice].next({});
      if (!event) {
        if (client_gone_() || !visit(choice, nullptr)) return false;
        event = streams_[choice].next(kPoll);
      }
      if (!event) continue;
      if (!visit(choice, &*event)) return false;
      services_.metrics.observe(*event, queued_.seconds());
      replies_[choice].add(*event);
      if (std::holds_alternative<Finished>(*event)) ++choice;
    }
  } catch (const std::exception& error) {
    outcome_ = "failed";
    error_ = fmt::format(": {}", error.what());
    throw;
  }
  outcome_ = "completed";
  return true;
}

}  // namespace fresco::server
