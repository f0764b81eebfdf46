#include "server/relay.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/event_bytes.h"
#include "protocol/failure.h"
#include "server/flag_names.h"

namespace fresco::server {
namespace {

/// How often to check whether the client has hung up. It is well within one step.
constexpr std::chrono::milliseconds kPoll{5};
/// Proxies and clients give up on a stream that stays silent.
constexpr double kPingSeconds = 10;
constexpr std::size_t kMaxHeldBytes = 64U << 10U;
/// A reply is held as events and then as JSON text, which is longer, and is copied as it grows.
constexpr std::size_t kHeldCopies = 8;

}  // namespace

Relay::Relay(Services& services, std::shared_ptr<Engine> engine, protocol::Call call, const Exchange& exchange)
    : services_(services),
      engine_(std::move(engine)),
      path_(exchange.path()),
      client_gone_(exchange.hang_up_test()),
      is_streamed_(call.stream),
      choices_(call.choices),
      memory_(call.request.memory),
      writer_(std::move(call.writer)),
      streams_(protocol::submit(*engine_, call)),
      replies_(streams_.size()) {}

Relay::~Relay() {
  streams_.clear();
  try {
    report();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without memory, the log line is left out
  }
}

// The log has counts and fresco's own messages, and nothing that a client wrote.
void Relay::report() const {
  const bool completed = finished_ && delivered_;
  const char* outcome = completed ? "completed" : "cancelled";
  if (failure_) outcome = "failed";
  services_.metrics.count_request(outcome);

  std::string line = fmt::format("{} {} in {:.2f}s", path_, outcome, queued_.seconds());
  if (failure_) {
    line += fmt::format(" with {}: {}", failure_->status(), with_flag_names(failure_->what()));
  } else if (finished_) {
    const Usage usage = protocol::total_usage(replies_, choices_);
    line += fmt::format(": {} tokens after a prompt of {}, {} of them cached", usage.completion_tokens,
                        usage.prompt_tokens, usage.cached_tokens);
    if (!delivered_) line += "; the client did not take the reply";
  }
  const auto looped = [](const Reply& reply) { return reply.finished.looped; };
  if (std::ranges::any_of(replies_, looped)) line += "; ended in a loop";
  services_.log(line);
}

void Relay::respond_whole(Exchange& exchange) {
  try {
    if (follow([](int /*choice*/, const Event* /*event*/) { return true; })) {
      exchange.respond(200, "application/json", writer_->body(replies_));
    } else {  // a client that has closed only its sending side can still read this
      exchange.refuse(
          {499, "client_closed", "the request was cancelled by a hang-up; keep the connection open both ways"});
    }
  } catch (const std::exception& error) {
    exchange.refuse(note_failure(error));
  }
}

// A block's events come in a burst, and go out in one write.
void Relay::stream(const Exchange::Send& send) {
  Stopwatch silence;
  std::string frames;
  const auto forward = [&](int choice, const Event* event) {
    if (event != nullptr) frames += writer_->frames(choice, *event);
    if (frames.empty() && silence.seconds() >= kPingSeconds) frames = writer_->ping();
    if (frames.empty() || (event != nullptr && frames.size() < kMaxHeldBytes)) return true;
    silence = {};
    return send(std::exchange(frames, {}));
  };
  try {
    if (follow(forward)) send(frames + writer_->last_frames(replies_));
  } catch (const std::exception& error) {
    send(frames + with_flag_names(writer_->error_frame(note_failure(error))));
  }
}

bool Relay::follow(const Visitor& visit) {
  bool is_idle = false;
  while (!std::ranges::all_of(streams_, &Stream::done)) {
    services_.lifecycle.check_not_aborted();
    if (is_idle && (client_gone_() || !visit(0, nullptr))) return false;
    // Only the first choice is waited for. The events of the others come from the same passes.
    std::chrono::milliseconds wait = is_idle ? kPoll : std::chrono::milliseconds::zero();
    is_idle = true;
    for (int choice = 0; choice < std::ssize(streams_); ++choice) {
      if (streams_[choice].done()) continue;
      std::optional<Event> event = streams_[choice].next(std::exchange(wait, {}));
      if (!event) continue;
      is_idle = false;
      if (!visit(choice, &*event)) return false;
      keep(choice, std::move(*event));
    }
  }
  if (client_gone_()) return false;
  finished_ = true;
  return true;
}

void Relay::keep(int choice, Event event) {
  services_.metrics.observe(event, queued_.seconds());
  auto* text = std::get_if<Text>(&event);
  if (text != nullptr && is_streamed_) text->odds = {};  // the logprobs were sent, and no later frame repeats them
  if (text != nullptr || std::holds_alternative<Reasoning>(event) || std::holds_alternative<ToolCall>(event)) {
    memory_.grow_by((event_bytes(event) - sizeof(Event)) * kHeldCopies);
  }
  replies_[choice].add(event);
}

protocol::Failure Relay::note_failure(const std::exception& error) {
  for (Stream& stream : streams_) stream.cancel();
  return failure_.emplace(protocol::Failure::from(error));
}

}  // namespace fresco::server
