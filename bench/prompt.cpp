// How long a text takes to be rendered and tokenized as one user message. peer_prompt.py is its counterpart.
//
//   bench_prompt MODEL TEXT_FILE        only the model's config.json and tokenizer.json are read
#include "chat/prompt.h"

#include <fmt/format.h>

#include "base/mapped_file.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "checkpoint/config.h"

int main(int argc, char** argv) try {
  using namespace fresco;
  if (argc != 3) throw std::runtime_error("usage: bench_prompt MODEL TEXT_FILE");
  const std::filesystem::path folder = argv[1];
  const Field root = Field::read(folder / "config.json");
  const Config config = read_config(root, root["generation_config"]);
  const Tokenizer tokenizer(Field::read(folder / "tokenizer.json"), config.vocabulary);
  const Request request{.prompt = std::vector<Message>{{.content = std::string(MappedFile(argv[2]).bytes())}},
                        .thinking = false};
  std::vector<double> times;
  std::size_t tokens = 0;
  for (int round = 0; round < 9; ++round) {
    const Stopwatch watch;
    tokens = render_prompt(tokenizer, request, config.context).tokens.size();
    times.push_back(watch.milliseconds());
  }
  fmt::println("{} tokens in {:.1f} ms", tokens, median(times));
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
