#include <unistd.h>

#include <cstdio>

#include "checkpoint/gguf.h"
#include "checkpoint/safetensors.h"
#include "fuzz.h"

void fresco::fuzz::try_input(std::string_view input) {
  static const int file = fileno(std::tmpfile());
  require(ftruncate(file, 0) == 0 && pwrite(file, input.data(), input.size(), 0) == std::ssize(input));
  const std::string path = "/dev/fd/" + std::to_string(file);
  const RawTensors tensors = input.starts_with("GGUF") ? read_gguf(path).tensors : read_safetensors(path);
  require(tensors.bytes() <= input.size());
  for (const std::string& name : tensors.untaken()) {
    // No type has less than half a byte for an element.
    double elements = 1;
    for (const std::int64_t size : tensors.take(name).shape)
      elements = size == 0 ? 0 : elements * static_cast<double>(size);
    require(elements <= 2 * static_cast<double>(input.size()));
  }
}
