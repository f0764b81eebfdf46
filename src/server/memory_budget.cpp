#include "server/memory_budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"

namespace fresco::server {
namespace {

constexpr std::size_t kMebibyte = 1U << 20U;
constexpr std::size_t kLargestDefaultBytes = 4096 * kMebibyte;
/// A request of up to this much is small. Only small requests may use the budget's last eighth, so large ones cannot
/// shut them out.
constexpr std::size_t kSmallBytes = kMebibyte;
/// This much is kept free for what no request is charged for, such as a thread's stack and small allocations.
constexpr std::size_t kMarginBytes = 32 * kMebibyte;

[[noreturn]] void refuse_for_now() {
  fail(ErrorKind::busy, "the server's memory for requests is in use; try again later");
}

}  // namespace

class MemoryBudget::Account final : public MemoryMeter {
 public:
  explicit Account(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}

  void take(std::size_t bytes) override {
    const std::scoped_lock lock(budget_->mutex_);
    const std::size_t own = bytes_ + bytes;
    const std::size_t all = budget_->used_bytes_ + bytes;
    const std::size_t capacity = budget_->capacity_bytes_;
    const std::size_t limit = own <= kSmallBytes ? capacity : capacity - capacity / 8;
    if (own > limit) {
      fail(ErrorKind::too_large,
           "the request needs over {} MiB of the server's memory, which is the most that one may take; send less, ask "
           "for less, or raise `request_memory_bytes`",
           limit / kMebibyte);
    }
    if (all > limit) refuse_for_now();
    // The model's cache and other programs may have grown since the budget was set. Asking the kernel is slow, so it is
    // only done once for each MiB.
    const bool passes_mebibyte = own / kMebibyte > bytes_ / kMebibyte;
    if (passes_mebibyte && all + kMarginBytes > allocatable_bytes()) refuse_for_now();
    bytes_ = own;
    budget_->used_bytes_ = all;
  }

  void give_back(std::size_t bytes) noexcept override {
    const std::scoped_lock lock(budget_->mutex_);
    bytes_ -= bytes;
    budget_->used_bytes_ -= bytes;
  }

 private:
  std::shared_ptr<MemoryBudget> budget_;  // the engine may hold a request for longer than the server lives
  std::size_t bytes_ = 0;
};

std::size_t MemoryBudget::default_bytes() { return std::min(allocatable_bytes() / 4, kLargestDefaultBytes); }

std::shared_ptr<MemoryMeter> MemoryBudget::open_account() { return std::make_shared<Account>(shared_from_this()); }

std::size_t MemoryBudget::used_bytes() const {
  const std::scoped_lock lock(mutex_);
  return used_bytes_;
}

bool MemoryBudget::has_room_for_thread() const { return used_bytes() + 2 * kMarginBytes <= available_address_space(); }

}  // namespace fresco::server
