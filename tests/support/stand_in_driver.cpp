// A libcuda.so.1 that answers only the questions about cards. STAND_IN_DRIVER holds the status of cuInit, the version
// of CUDA, and each card's compute capability, as in "0 12040 75 90".
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <vector>

namespace {

constexpr int kStatus = 0;
constexpr int kVersion = 1;
constexpr int kFirstCard = 2;
constexpr int kAttributeMajor = 75;

std::vector<int> settings() {
  const char* variable = std::getenv("STAND_IN_DRIVER");
  std::istringstream text(variable != nullptr ? variable : "100 13000");
  return {std::istream_iterator<int>(text), std::istream_iterator<int>()};
}

int answer(int* out, int value) {
  *out = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the driver's own names
extern "C" {

int cuInit(unsigned /*flags*/) { return settings()[kStatus]; }

int cuDriverGetVersion(int* version) { return answer(version, settings()[kVersion]); }

int cuDeviceGetCount(int* count) { return answer(count, static_cast<int>(settings().size()) - kFirstCard); }

int cuDeviceGet(int* device, int index) { return answer(device, index); }

int cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "Stand-in %d", device);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = settings()[kFirstCard + device];
  return answer(value, attribute == kAttributeMajor ? capability / 10 : capability % 10);
}
}
// NOLINTEND(readability-identifier-naming)
