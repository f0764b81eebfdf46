#include "backend/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

namespace fresco::cuda {
namespace {

// From the driver's cuda.h.
constexpr int kSuccess = 0;
constexpr int kErrorStubLibrary = 34;
constexpr int kErrorNoDevice = 100;
constexpr int kErrorNotFound = 500;
constexpr int kAttributeMajor = 75;
constexpr int kAttributeMinor = 76;

struct Card {
  std::string name;
  int major = 0;
  int minor = 0;

  [[nodiscard]] bool is_new_enough() const { return major >= kLeastMajorCapability; }
};

class Driver {
 public:
  [[nodiscard]] bool is_installed() const { return library_ != nullptr; }
  [[nodiscard]] int start() const { return call("cuInit", 0U); }

  /// The newest CUDA that it supports, as 12040 for 12.4.
  [[nodiscard]] int cuda_version() const {
    int version = 0;
    call("cuDriverGetVersion", &version);
    return version;
  }

  [[nodiscard]] std::vector<Card> cards() const {
    int count = 0;
    call("cuDeviceGetCount", &count);
    std::vector<Card> cards(count);
    for (int index = 0; index < count; ++index) {
      int device = index;
      std::array<char, 256> name{"card"};
      call("cuDeviceGet", &device, index);
      call("cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
      call("cuDeviceGetAttribute", &cards[index].major, kAttributeMajor, device);
      call("cuDeviceGetAttribute", &cards[index].minor, kAttributeMinor, device);
      cards[index].name = name.data();
    }
    return cards;
  }

  [[nodiscard]] std::string describe(int status) const {
    const char* text = nullptr;
    call("cuGetErrorString", status, &text);
    return text != nullptr ? text : fmt::format("error {}", status);
  }

 private:
  template <class... Args>
  int call(const char* name, Args... args) const {  // NOLINT(modernize-use-nodiscard): a failed query changes nothing
    void* symbol = is_installed() ? dlsym(library_, name) : nullptr;
    return symbol != nullptr ? reinterpret_cast<int (*)(Args...)>(symbol)(args...) : kErrorNotFound;
  }

  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);  // It is never closed, because it has threads of its own.
};

/// The PCI bus shows a card even without a driver.
bool bus_has_card() {
  constexpr std::string_view kNvidia = "0x10de";
  constexpr std::string_view kDisplayController = "0x03";
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", error)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    std::ifstream(device.path() / "class") >> kind;
    if (vendor == kNvidia && kind.starts_with(kDisplayController)) return true;
  }
  return false;
}

std::string needed_driver(int cuda_major) {
  if (cuda_major == 12) return "NVIDIA driver 525 or later";
  if (cuda_major == 13) return "NVIDIA driver 580 or later";
  return fmt::format("an NVIDIA driver for CUDA {}", cuda_major);
}

std::optional<std::string> explain_no_card(const Driver& driver, int status, int cuda_major) {
  // An empty value hides every card, so `environment_variable` will not do.
  const bool is_hidden = std::getenv("CUDA_VISIBLE_DEVICES") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  const bool has_driver = driver.is_installed() && status != kErrorStubLibrary;
  if ((has_driver && is_hidden) || !bus_has_card()) return {};
  if (has_driver) return "the driver does not find the machine's NVIDIA card; check it with nvidia-smi";
  return fmt::format(
      "the machine has an NVIDIA card, but libcuda.so.1 cannot be loaded; install {}, or give the container the card",
      needed_driver(cuda_major));
}

std::optional<std::string> explain_old_driver(const Driver& driver, int cuda_major) {
  const int version = driver.cuda_version();
  if (version == 0 || version / 1000 >= cuda_major) return {};
  return fmt::format("the driver supports CUDA {}.{}, and fresco needs CUDA {}; install {}", version / 1000,
                     version % 1000 / 10, cuda_major, needed_driver(cuda_major));
}

std::string explain_old_card(const Card& card, const std::vector<Card>& cards) {
  const auto newer = std::ranges::find_if(cards, &Card::is_new_enough);
  const std::string remedy = newer != cards.end()
                                 ? fmt::format("use the device cuda:{}, the {}", newer - cards.begin(), newer->name)
                                 : "an Ampere card (RTX 30, A100) or a later one would do";
  return fmt::format("the {} has compute capability {}.{}, and fresco needs {}.0; {}", card.name, card.major,
                     card.minor, kLeastMajorCapability, remedy);
}

}  // namespace

FirstCard examine_first_card(int cuda_major) {
  const Driver driver;
  const int status = driver.start();
  if (!driver.is_installed() || status == kErrorStubLibrary || status == kErrorNoDevice) {
    return {.problem = explain_no_card(driver, status, cuda_major)};
  }

  // No driver can help an old card, so that is said first.
  const std::vector<Card> cards = status == kSuccess ? driver.cards() : std::vector<Card>();
  const bool all_are_old = !cards.empty() && std::ranges::none_of(cards, &Card::is_new_enough);
  if (all_are_old) return {.problem = explain_old_card(cards.front(), cards)};

  if (const auto problem = explain_old_driver(driver, cuda_major)) return {.problem = problem};
  if (status != kSuccess) {
    return {.problem = fmt::format("the NVIDIA driver does not start ({}); check it with nvidia-smi, and restart the "
                                   "machine if it was just updated",
                                   driver.describe(status))};
  }
  if (cards.empty()) return {.problem = explain_no_card(driver, status, cuda_major)};
  if (!cards.front().is_new_enough()) return {.problem = explain_old_card(cards.front(), cards)};
  return {.name = cards.front().name};
}

std::vector<ListedCard> list_cards(int cuda_major) {
  const Driver driver;
  const std::vector<Card> cards = driver.start() == kSuccess ? driver.cards() : std::vector<Card>();
  std::vector<ListedCard> listed(cards.size());
  std::ranges::transform(cards, listed.begin(), [&](const Card& card) {
    return ListedCard{card.name,
                      card.is_new_enough() ? explain_old_driver(driver, cuda_major) : explain_old_card(card, cards)};
  });
  return listed;
}

}  // namespace fresco::cuda
