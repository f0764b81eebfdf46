// How long a file takes to be decoded and resized to the real model's default budget. peer_image.py is its counterpart.
//
//   bench_picture FILE
#include <fmt/format.h>

#include "base/mapped_file.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "image/decode.h"
#include "image/resize.h"

int main(int argc, char** argv) try {
  using namespace fresco;
  if (argc != 2) throw std::runtime_error("usage: bench_picture FILE");
  const MappedFile file(argv[1]);
  std::vector<double> times;
  Size size;
  for (int round = 0; round < 15; ++round) {
    const Stopwatch watch;
    const Picture picture = decode_image(file.bytes(), argv[1]);
    size = resize(picture, fit_to_budget(picture.size, 280, 48)).size;
    times.push_back(watch.milliseconds());
  }
  fmt::println("to {} x {} in {:.1f} ms", size.width, size.height, median(times));
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
