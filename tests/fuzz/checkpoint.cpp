#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/safetensors.h"
#include "fuzz.h"

void fresco::fuzz::try_input(std::string_view input) {
  static const int file = memfd_create("checkpoint", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, input.data(), input.size(), 0) == std::ssize(input));
  for (const auto& [name, tensor] : read_safetensors("/proc/self/fd/" + std::to_string(file))) {
    // A tensor that was accepted has no more elements than the file has bytes.
    double elements = 1;
    for (const std::int64_t size : tensor.shape) elements = size == 0 ? 0 : elements * static_cast<double>(size);
    require(elements <= static_cast<double>(input.size()));
  }
}
