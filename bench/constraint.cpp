// What a constraint costs the host: compiling a schema of 20 fields, and finding one canvas's path.
//
//   bench_constraint MODEL        only the model's config.json and tokenizer.json are read
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/statistics.h"
#include "base/stopwatch.h"
#include "engine/admission.h"

namespace {

using namespace fresco;
using Json = nlohmann::ordered_json;

/// Pairs of a field's schema and a value that fits it.
constexpr const char* kFields = R"([
  [{"type": "string", "maxLength": 80}, "A quiet street by the harbour"],
  [{"type": "integer", "minimum": 0, "maximum": 150}, 36],
  [{"type": "number"}, 12.75],
  [{"type": "boolean"}, true],
  [{"enum": ["new", "paid", "shipped", "returned"]}, "shipped"],
  [{"type": "string", "format": "date-time"}, "2025-03-04T10:20:30Z"],
  [{"type": "string", "format": "email"}, "ada@example.org"],
  [{"type": "string", "pattern": "^[A-Z]{3}-\\d{4}$"}, "ABC-1234"],
  [{"type": "array", "items": {"type": "string"}, "maxItems": 10}, ["red", "green"]],
  [{"anyOf": [{"type": "string"}, {"type": "null"}]}, null]
])";

double median_milliseconds(const std::function<void()>& work) {
  std::vector<double> times;
  for (int round = 0; round < 21; ++round) {
    const Stopwatch watch;
    work();
    times.push_back(watch.milliseconds());
  }
  return median(times);
}

/// Rows of unrelated tokens. In each that is not noise, the reply's own comes first by a wide margin.
std::vector<grammar::RowOptions> rows_of(const Tokens& reply, int noise_percent, const Config& config, int step) {
  std::vector<grammar::RowOptions> rows(config.canvas_length);
  std::uint64_t draw = scramble(step);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const bool is_noise = std::cmp_less(scramble(draw++) % 100, noise_percent);
    for (int rank = 0; rank < grammar::kOptionsPerRow; ++rank) {
      rows[row][rank] = {static_cast<Token>(scramble(draw++) % config.vocabulary),
                         static_cast<float>(rank) * (is_noise ? 0.3F : 2)};
    }
    if (!is_noise) rows[row].front().token = reply.at(row);
  }
  return rows;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: bench_constraint MODEL");
  const std::filesystem::path folder = argv[1];
  const Field root = Field::read(folder / "config.json");
  const Config config = read_config(root, root["generation_config"]);
  const Tokenizer tokenizer(Field::read(folder / "tokenizer.json"), config.vocabulary);
  const Admission admission(tokenizer, config, {});

  const Json fields = Json::parse(kFields);
  Json schema{{"type", "object"}};
  Json answer;
  for (std::size_t i = 0; i < 20; ++i) {
    const std::string name = fmt::format("field_number_{}", i);
    schema["properties"][name] = fields[i % fields.size()][0];
    schema["required"].push_back(name);
    answer[name] = fields[i % fields.size()][1];
  }
  const Request request{.constraint = Constraint{.text = schema.dump()}};
  grammar::Demands demands;
  fmt::println("compiling: {:.2f} ms",
               median_milliseconds([&] { demands.grammar = compile_reply(request, admission.lexicon()); }));

  const Tokens reply = tokenizer.encode(answer.dump(2));
  for (const int noise_percent : {0, 10, 50, 100}) {
    grammar::Guide guide(admission.lexicon(), demands);
    std::vector<double> times;
    for (int step = 0; step < 12; ++step) {
      const auto rows = rows_of(reply, noise_percent, config, step);
      Tokens argmax;
      for (const grammar::RowOptions& row : rows) argmax.push_back(row.front().token);
      const Stopwatch watch;
      if (!guide.follow(argmax, config.context)) guide.repair(rows, config.context);
      times.push_back(watch.milliseconds());
    }
    fmt::println("a step with {}% noise: {:.3f} ms, and {:.3f} at first", noise_percent, median(times), times.front());
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
