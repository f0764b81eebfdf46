#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "fresco/engine.h"

namespace fresco::server {

/// The figures behind /metrics. Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  /// `seconds` is how long ago the event's request was queued.
  void observe(const Event& event, double seconds);
  void count_request(std::string_view outcome);

  /// Returns all metrics in Prometheus's text format.
  std::string text(const Load& load, std::size_t request_memory_bytes);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace fresco::server
