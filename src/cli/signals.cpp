#include "cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace fresco::cli {
namespace {

/// By the shell's convention, a process that a signal ended exits with this plus the signal's number.
constexpr int kSignalExitBase = 128;

std::atomic<int> requested = 0;  // a signal handler can reach nothing but a global

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (requested.exchange(signal) != 0) _exit(kSignalExitBase + signal);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool stop_requested() { return requested != 0; }

int take_stop_signal() { return requested.exchange(0); }

void throw_if_stopped() {
  if (!stop_requested()) return;
  show_status("");
  throw Stopped();
}

ByteProgress until_stopped(ByteProgress progress) {
  return [progress = std::move(progress)](std::size_t done, std::size_t total) {
    throw_if_stopped();
    progress(done, total);
  };
}

}  // namespace fresco::cli
