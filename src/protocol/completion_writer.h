#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>

#include "protocol/protocol.h"

namespace fresco::protocol {

/// The envelope that OpenAI's chat and text completions share: id, choices, usage and timings.
class CompletionWriter : public Writer {
 public:
  struct Names {
    const char* id_prefix;
    const char* whole;
    const char* chunk;
  };

  /// Each prompt has `choices` replies.
  CompletionWriter(const Names& names, const Defaults& defaults, int choices, bool usage_frame, bool logprobs);

  std::string frames(int choice, const Event& event) final;
  std::string error_frame(const Failure& failure) final;
  [[nodiscard]] std::string last_frames(std::span<const Reply> replies) const final;
  [[nodiscard]] std::string body(std::span<const Reply> replies) const final;

 protected:
  /// Returns a streamed choice's members, except for its index, finish reason and logprobs. Returns null for an event
  /// that is not sent.
  virtual nlohmann::json partial_choice(int choice, const Event& event) = 0;
  [[nodiscard]] virtual nlohmann::json whole_choice(int choice, const Reply& reply) const = 0;
  /// Appends the JSON value of `logprobs` for these tokens, which start `offset` characters into the answer. It is
  /// written straight to text, since a tree of it would take ten times the memory.
  virtual void write_logprobs(std::span<const TokenOdds> tokens, int offset, std::string& text) const = 0;

  /// A random string that all ids in this response share.
  [[nodiscard]] const std::string& tag() const { return tag_; }

 private:
  [[nodiscard]] nlohmann::json envelope(const char* object) const;
  void write_choice(const nlohmann::json& members, std::optional<std::span<const TokenOdds>> tokens, int offset,
                    std::string& text) const;

  Names names_;
  std::string model_;
  std::string fingerprint_;
  int choices_;
  bool usage_frame_;
  bool logprobs_;
  std::map<int, int> streamed_characters_;  // by choice
  std::string tag_;
  std::int64_t created_;
};

/// Counts the UTF-8 characters that start in these bytes.
int count_characters(std::string_view bytes);

}  // namespace fresco::protocol
