#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <queue>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace fresco {
namespace {

/// SentencePiece's vocabulary writes a space as this character.
constexpr std::string_view kSpaceMark = "\u2581";
constexpr Token kMergedAway = -1;
// `encode` cuts text into runs of at least this size. Shorter ones cost more in allocations than they save.
constexpr std::size_t kLeastRunBytes = 32;

std::uint64_t pair_key(Token left, Token right) {
  return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right);
}

void refuse_other_tokenizers(const Field& root) {
  root["model"]["type"].expect("BPE");
  root["model"]["ignore_merges"].expect_flag(false);
  if (!root["model"]["byte_fallback"].boolean(false)) root["model"]["byte_fallback"].refuse("true");
  root["normalizer"]["type"].expect("Replace");
  root["normalizer"]["content"].expect(kSpaceMark);
}

[[noreturn]] void refuse_id(const Field& id, std::size_t vocabulary) {
  id.refuse(fmt::format("ids below config.json's vocab_size ({}), so use this model's own tokenizer", vocabulary));
}

}  // namespace

Tokenizer::Tokenizer(const Field& root, int vocabulary) : pieces_(vocabulary) {
  refuse_other_tokenizers(root);
  const Vocabulary ids = read_vocabulary(root["model"]["vocab"]);
  read_markers(root["added_tokens"]);
  read_merges(root["model"]["merges"], ids);
}

Tokenizer::Vocabulary Tokenizer::read_vocabulary(const Field& field) {
  if (!field.json().is_object()) field.refuse("an object");
  Vocabulary ids(field.json().size());
  for (const auto& [text, id] : field.json().get_ref<const nlohmann::json::object_t&>()) {
    if (!id.is_number_unsigned() || id.get<std::size_t>() >= pieces_.size()) refuse_id(field[text], pieces_.size());
    const auto token = id.get<Token>();
    ids.emplace(text, token);
    pieces_[token].bytes = replace_all(text, kSpaceMark, " ");
    longest_piece_bytes_ = std::max(longest_piece_bytes_, text.size());
    if (!text.empty() && first_character(text) == text) characters_.emplace(text, token);
    for (std::size_t at = text.find(kSpaceMark, 1); at != std::string::npos; at = text.find(kSpaceMark, at + 1)) {
      joins_space_.set(static_cast<unsigned char>(text[at - 1]));
    }
  }
  joins_space_.set(' ');  // the vocabulary has runs of spaces
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    const Token token = field[fmt::format("<0x{:02X}>", byte)].integer(0, static_cast<int>(pieces_.size()));
    byte_tokens_[byte] = token;
    pieces_[token] = {Piece::Kind::byte, std::string(1, static_cast<char>(byte))};
  }
  return ids;
}

void Tokenizer::read_markers(const Field& field) {
  for (const Field& added : field.items()) {
    const Token token = added["id"].integer(0, std::numeric_limits<Token>::max());
    if (token >= std::ssize(pieces_)) refuse_id(added["id"], pieces_.size());
    const std::string text = added["content"].text();
    if (text.empty()) added["content"].refuse("a marker's text");
    pieces_[token] = {Piece::Kind::marker, text};
    longest_piece_bytes_ = std::max(longest_piece_bytes_, text.size());
    characters_.erase(text);
    markers_.push_back(token);
  }
  std::ranges::stable_sort(markers_, std::greater{}, [&](Token token) { return pieces_[token].bytes.size(); });
}

void Tokenizer::read_merges(const Field& field, const Vocabulary& vocabulary) {
  if (!field.is_list()) field.refuse("a list");
  merges_.reserve(field.json().size());
  int rank = 0;
  const auto refuse = [&] {
    field.refuse(fmt::format("pairs of tokens that join to a token, which entry {} is not", rank));
  };
  const auto id = [&](const std::string& text) {
    const auto entry = vocabulary.find(text);
    if (entry == vocabulary.end()) refuse();
    return entry->second;
  };
  for (const auto& pair : field.json()) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) refuse();
    const auto& left = pair[0].get_ref<const std::string&>();
    const auto& right = pair[1].get_ref<const std::string&>();
    // Text must never merge into a marker.
    if (const Token result = id(left + right); pieces_[result].kind != Piece::Kind::marker) {
      merges_.emplace(pair_key(id(left), id(right)), Merge{rank, result});
    }
    ++rank;
  }
}

Tokens Tokenizer::split(std::string_view text) const {
  Tokens symbols;
  while (!text.empty()) {
    std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    if (character == " ") character = kSpaceMark;
    if (const auto known = characters_.find(std::string(character)); known != characters_.end()) {
      symbols.push_back(known->second);
    } else {
      for (const char byte : character) symbols.push_back(byte_tokens_[static_cast<unsigned char>(byte)]);
    }
  }
  return symbols;
}

const Tokenizer::Merge* Tokenizer::find_merge(Token left, Token right) const {
  const auto merge = merges_.find(pair_key(left, right));
  return merge == merges_.end() ? nullptr : &merge->second;
}

std::size_t Tokenizer::next_run_bytes(std::string_view text) const {
  for (std::size_t cut = text.find(' ', kLeastRunBytes); cut != std::string_view::npos; cut = text.find(' ', cut + 1)) {
    if (!joins_space_[static_cast<unsigned char>(text[cut - 1])]) return cut;
  }
  return text.size();
}

// Gemma does not split text into words, but its merges hardly ever reach across the start of a word. Cutting the text
// at spaces that no merge can cross gives the same ids, from far smaller heaps.
Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  while (!text.empty()) {
    const std::string_view run = text.substr(0, next_run_bytes(text));
    std::ranges::copy(apply_merges(split(run)), std::back_inserter(tokens));
    text.remove_prefix(run.size());
  }
  return tokens;
}

// The symbols form a linked list. A heap yields the pair with the best rank, and the leftmost one on a tie.
Tokens Tokenizer::apply_merges(Tokens symbols) const {
  const int count = static_cast<int>(symbols.size());
  std::vector<int> previous(count);
  std::vector<int> next(count);
  using Candidate = std::pair<int, int>;  // rank, left symbol
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto merge_at = [&](int left) {
    return left >= 0 && next[left] < count ? find_merge(symbols[left], symbols[next[left]]) : nullptr;
  };
  const auto propose = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int i = 0; i < count; ++i) {
    previous[i] = i - 1;
    next[i] = i + 1;
    propose(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    // a stale entry: one of its symbols has merged since
    if (merge == nullptr || merge->rank != rank) continue;
    symbols[left] = merge->result;
    const int right = next[left];
    symbols[right] = kMergedAway;
    next[left] = next[right];
    if (next[left] < count) previous[next[left]] = left;
    propose(previous[left]);
    propose(left);
  }
  std::erase(symbols, kMergedAway);
  return symbols;
}

Tokens Tokenizer::encode_with_markers(std::string_view text) const {
  Tokens tokens;
  const auto append_text = [&](std::string_view plain) {
    std::ranges::copy(encode(plain), std::back_inserter(tokens));
  };
  for (std::size_t at = 0; at < text.size();) {
    const auto marker =
        std::ranges::find_if(markers_, [&](Token token) { return text.substr(at).starts_with(pieces_[token].bytes); });
    if (marker == markers_.end()) {
      ++at;
      continue;
    }
    append_text(text.substr(0, at));
    tokens.push_back(*marker);
    text.remove_prefix(at + pieces_[*marker].bytes.size());
    at = 0;
  }
  append_text(text);
  return tokens;
}

void Tokenizer::require_known(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= std::ssize(pieces_)) {
      fail(ErrorKind::invalid, "the model has no id {}; give ids from 0 to {}", token, pieces_.size() - 1);
    }
  }
}

std::optional<Token> Tokenizer::find_marker(std::string_view text) const {
  const auto marker = std::ranges::find_if(markers_, [&](Token token) { return pieces_[token].bytes == text; });
  return marker == markers_.end() ? std::nullopt : std::optional(*marker);
}

}  // namespace fresco
