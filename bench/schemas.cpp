// Compiles schemas, and writes random replies that their grammars admit. `schemas.py` runs it and judges the replies.
//
//   bench_schemas MODEL REPLIES < FILES
//
// FILES has a path on each line. For each it prints a line of JSON, with the refusal or with REPLIES replies. Only the
// model's config.json and tokenizer.json are read.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "base/json.h"
#include "base/mapped_file.h"
#include "base/stopwatch.h"
#include "engine/admission.h"
#include "grammar/automaton.h"

namespace {

using namespace fresco;
using grammar::Automaton;
using Pieces = std::vector<std::string>;

/// A reply takes up to so many random pieces, and then its shortest way out.
constexpr unsigned kMostPieces = 300;

/// Adds the document's keys and scalars. A random walk would seldom spell one of them.
void collect_words(const nlohmann::json& value, Pieces& words) {
  if (!value.is_structured()) {
    words.push_back(to_json_text(value));
    return;
  }
  for (const auto& part : value.items()) {
    if (value.is_object()) words.push_back(to_json_text(part.key()));
    collect_words(part.value(), words);
  }
}

Pieces printable_ascii() {
  Pieces characters;
  for (char character = '!'; character <= '~'; ++character) characters.emplace_back(1, character);
  return characters;
}

class Sampler {
 public:
  Sampler(const grammar::ReplyGrammar& grammar, const std::string& schema)
      : lexicon_(grammar.rules.lexicon()), automaton_(grammar.rules, grammar.reply) {
    collect_words(parse_json(schema, "the schema"), kinds_.front());
  }

  std::string reply() {
    text_.clear();
    state_ = Automaton::kStart;
    for (unsigned pieces = random_() % kMostPieces; pieces > 0; --pieces) {
      // Closing brackets come only when nothing else was found, so that replies grow.
      const bool wrote = write_any(kinds_[random_() % kinds_.size()]) || write_any(kinds_[random_() % kinds_.size()]);
      if (!wrote && random_() % 2 == 0) write_any(closers_);
    }
    while (!automaton_.accepts(state_)) {
      const int before = automaton_.distance(state_);
      if (!write(lexicon_.symbols(automaton_.way_out(state_))) || automaton_.distance(state_) >= before) {
        throw std::logic_error("the way out does not lower the distance after " + text_);
      }
    }
    return text_.substr(0, text_.size() - grammar::kEnd.size());
  }

 private:
  bool write(std::string_view piece) {
    const Automaton::State state = automaton_.next(state_, piece);
    if (state == Automaton::kDead) return false;
    state_ = state;
    text_ += piece;
    return true;
  }

  /// Writes one of the pieces that can come next, if any can.
  bool write_any(Pieces& pieces) {
    for (std::size_t tried = 0; tried < pieces.size(); ++tried) {
      std::swap(pieces[tried], pieces[tried + random_() % (pieces.size() - tried)]);
      if (write(pieces[tried])) return true;
    }
    return false;
  }

  const grammar::Lexicon& lexicon_;
  Automaton automaton_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
  std::array<Pieces, 5> kinds_{Pieces{},
                               printable_ascii(),
                               {"{", "[", ",", ":"},
                               {"\"", ",", ":"},
                               {"0", "1", ".0", "-", "a", " ", "€", "😀", R"(\t)", R"(\u0061)", "null", "true"}};
  Pieces closers_{"]", "}"};
  Automaton::State state_ = Automaton::kStart;
  std::string text_;
};

nlohmann::json try_schema(const std::string& schema, int replies, const grammar::Lexicon& lexicon) try {
  const Stopwatch watch;
  const auto grammar = compile_reply({.constraint = Constraint{.text = schema, .name = "schema"}}, lexicon);
  nlohmann::json result{{"milliseconds", watch.milliseconds()}, {"replies", nlohmann::json::array()}};
  Sampler sampler(*grammar, schema);
  for (int reply = 0; reply < replies; ++reply) result["replies"].push_back(sampler.reply());
  return result;
} catch (const Error& error) {
  return {{"refusal", error.what()}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: bench_schemas MODEL REPLIES < FILES");
  const std::filesystem::path folder = argv[1];
  const Field root = Field::read(folder / "config.json");
  const Config config = read_config(root, root["generation_config"]);
  const Tokenizer tokenizer(Field::read(folder / "tokenizer.json"), config.vocabulary);
  const Admission admission(tokenizer, config, {});
  const int replies = std::stoi(argv[2]);
  for (std::string file; std::getline(std::cin, file);) {
    const std::string schema(MappedFile(file).bytes());
    std::cout << to_json_text(try_schema(schema, replies, admission.lexicon())) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
