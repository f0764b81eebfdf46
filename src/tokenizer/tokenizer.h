#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "fresco/token.h"

namespace fresco {

class Field;

/// Gemma's byte-pair encoding (BPE). It has ranked merges, byte fallback for unknown characters, and no pre-tokenizer
/// that splits text into words. A *marker* is a special token, such as `<bos>`.
class Tokenizer {
 public:
  /// The most memory that encoding takes for each byte of text. Text without spaces comes close to it.
  static constexpr std::size_t kWorkingBytesPerByte = 48;

  struct Piece {
    enum class Kind : std::uint8_t { text, byte, marker };
    Kind kind = Kind::text;
    std::string bytes;  ///< What the token decodes to.
  };

  /// Reads a `tokenizer.json` for a model whose embedding has `vocabulary` rows.
  Tokenizer(const Field& root, int vocabulary);

  /// Encodes valid UTF-8. The result never holds a marker, whatever the text says.
  [[nodiscard]] Tokens encode(std::string_view text) const;

  /// Encodes valid UTF-8 in which each marker, such as `<bos>`, stands for its special token.
  [[nodiscard]] Tokens encode_with_markers(std::string_view text) const;

  [[nodiscard]] std::optional<Token> find_marker(std::string_view text) const;

  /// Throws an `Error` for an id that the model lacks.
  void require_known(std::span<const Token> tokens) const;

  /// An id that the embedding has and the tokenizer lacks decodes to empty text.
  [[nodiscard]] const Piece& piece(Token token) const { return pieces_.at(token); }

  /// No token stands for more bytes of text than this.
  [[nodiscard]] std::size_t longest_piece_bytes() const { return longest_piece_bytes_; }

 private:
  static constexpr std::size_t kByteValues = 256;

  struct Merge {
    int rank;
    Token result;
  };
  using Vocabulary = std::unordered_map<std::string_view, Token>;

  Vocabulary read_vocabulary(const Field& field);
  void read_markers(const Field& field);
  void read_merges(const Field& field, const Vocabulary& vocabulary);
  /// The tokens before any merge: one for each character, or for each byte of an unknown character.
  [[nodiscard]] Tokens split(std::string_view text) const;
  /// The length of a prefix of `text` that no merge can join to the rest.
  [[nodiscard]] std::size_t next_run_bytes(std::string_view text) const;
  [[nodiscard]] Tokens apply_merges(Tokens symbols) const;
  [[nodiscard]] const Merge* find_merge(Token left, Token right) const;

  std::vector<Piece> pieces_;
  std::vector<Token> markers_;  // longest first
  std::unordered_map<std::string, Token> characters_;
  std::array<Token, kByteValues> byte_tokens_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::bitset<kByteValues> joins_space_;  // the bytes that come just before a space inside some token
  std::size_t longest_piece_bytes_ = 1;
};

}  // namespace fresco
