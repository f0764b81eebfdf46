#include "cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace fresco::cli {
namespace {

std::atomic<bool> requested = false;  // a signal handler can reach nothing but a global

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (requested.exchange(true)) _exit(128 + signal);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool stop_requested() { return requested; }

}  // namespace fresco::cli
