#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "protocol/failure.h"
#include "server/http.h"

namespace fresco::server {

/// Bounds the memory of the large bodies, with the images that they name, that are being read and parsed. Small ones
/// always get through.
class BodyBudget {
 public:
  /// One request's part of it, for as long as this lives.
  class Share {
   public:
    explicit Share(BodyBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_.used_ -= bytes_; }

    void grow_by(std::size_t bytes) { grow_to(wanted_ + bytes); }

    void grow_to(std::size_t bytes) {
      wanted_ = std::max(wanted_, bytes);
      if (bytes <= kSmallBytes || bytes <= bytes_) return;
      std::size_t used = budget_.used_;
      do {
        if (used + bytes - bytes_ > kTotalBytes) {
          throw protocol::Failure(503, "server_busy",
                                  "other large request bodies fill the server's 256 MiB; try again later");
        }
      } while (!budget_.used_.compare_exchange_weak(used, used + bytes - bytes_));
      bytes_ = bytes;
    }

   private:
    BodyBudget& budget_;
    std::size_t wanted_ = 0;
    std::size_t bytes_ = 0;  // of the budget
  };

 private:
  static constexpr std::size_t kSmallBytes = 256U << 10U;
  static constexpr std::size_t kTotalBytes = 2 * kMaxBodyBytes;

  std::atomic<std::size_t> used_ = 0;
};

}  // namespace fresco::server
