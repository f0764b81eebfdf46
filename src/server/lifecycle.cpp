#include "server/lifecycle.h"

#include "protocol/failure.h"

namespace fresco::server {
namespace {

/// How long aborted requests get to send their error. Only a client that has stopped reading needs longer.
constexpr std::chrono::seconds kFarewell{1};

protocol::Failure shutting_down() {
  return {503, "server_shutting_down", "the server is shutting down; try again later"};
}

}  // namespace

void Lifecycle::serve(Engine& engine) {
  const std::scoped_lock lock(mutex_);
  engine_ = &engine;
}

std::shared_ptr<Engine> Lifecycle::begin_work() {
  std::unique_lock lock(mutex_);
  if (draining_) throw shutting_down();
  if (engine_ == nullptr)
    throw protocol::Failure(503, "model_loading", "the model is still loading; try again shortly");
  if (engine_->failed()) throw protocol::Failure(503, "device_failed", "the device has failed; the server is stopping");
  working_ += 1;
  Engine* engine = engine_;
  lock.unlock();
  return {engine, [this](Engine* /*engine*/) {
            const std::scoped_lock ending(mutex_);
            if (--working_ == 0) idle_.notify_all();
          }};
}

void Lifecycle::drain(std::chrono::seconds grace) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  const auto is_idle = [&] { return working_ == 0; };
  idle_.wait_for(lock, grace, is_idle);
  aborted_ = true;
  idle_.wait_for(lock, kFarewell, is_idle);
}

void Lifecycle::check_not_aborted() const {
  if (aborted_) throw shutting_down();
}

Load Lifecycle::load() const {
  const std::scoped_lock lock(mutex_);
  return engine_ != nullptr ? engine_->load() : Load{};
}

}  // namespace fresco::server
