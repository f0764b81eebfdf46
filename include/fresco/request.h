#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "fresco/memory_meter.h"
#include "fresco/options.h"
#include "fresco/sampling.h"
#include "fresco/token.h"

namespace fresco {

enum class Role : std::uint8_t { system, developer, user, assistant, tool };

/// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  ///< A JSON schema, or empty.
  std::string response;    ///< A JSON schema of its result, or empty.
  bool strict = false;     ///< Whether a call's arguments are held to `parameters`.
  bool deferred = false;   ///< Whether the model only learns of it from a message's `loaded_tools`.
  bool allowed = true;     ///< If false, the model is not told of the tool, and a call of it comes back as text.
};

struct ToolChoice {
  bool required = false;  ///< Whether the reply must be calls, and nothing else.
  std::string name;       ///< If not empty, the reply is one call of this tool.
};

/// The format that the answer must have. The thought before the answer is not constrained.
struct Constraint {
  enum class Kind : std::uint8_t { json_schema, regex };

  Kind kind = Kind::json_schema;
  std::string text;                 ///< The schema, or a regular expression for the whole answer.
  std::string name = "constraint";  ///< What errors call it.
  std::string description;          ///< What the answer is for. The model sees it before `text`.
};

struct ToolCall {
  std::string name;
  std::string arguments;  ///< A JSON object.
  std::string id;         ///< Ties a result to its call. The engine makes none.

  bool operator==(const ToolCall&) const = default;
};

struct Image {
  std::string bytes;          ///< A PNG, JPEG, WebP or GIF file.
  std::string name;           ///< What errors call it.
  std::optional<int> tokens;  ///< One of `kImageBudgets`. Unset: the engine's.
  /// If true, an unreadable image is replaced by a line that tells the model so. If false, the request is refused.
  bool optional = false;
};

using Part = std::variant<std::string, Image>;

/// A tool's result that the model should read as a value, not as a string.
struct JsonResult {
  std::string text;
};

/// One turn of a conversation. Its text is UTF-8 and stays text: a marker in it never becomes a special token.
struct Message {
  Role role = Role::user;
  std::variant<std::string, std::vector<Part>, JsonResult> content;
  /// An assistant's thought. The model sees it only after the last user message.
  std::string reasoning;
  std::vector<ToolCall> calls;  ///< An assistant's tool calls. Later tool messages, in any order, hold their results.
  std::string call_id;          ///< The id of the call that a tool message answers.
  std::string tool_name;        ///< The tool that a tool message comes from, used if no call has that id.
  /// The deferred tools that are declared after this message. An assistant's message cannot load any.
  std::vector<std::string> loaded_tools;
};

/// A row of the first canvas.
struct SeedRow {
  std::optional<Token> token;  ///< Unset: noise.
  bool pinned = false;         ///< Whether `token` is fixed: every step reads it here, and the reply contains it.
  Tokens labels;               ///< The tokens whose logits `LabelLogits` gives for this row.
};

/// A draft of the answer. Each block starts from its part of it, and is then denoised as usual.
struct Prediction {
  std::string text;
};

/// A template of the whole answer, with gaps for the model to fill. `{{N}}` is a gap of at most N tokens. The template
/// must fit one canvas.
struct Fill {
  std::string text;
};

/// What a canvas starts from in place of noise. Rows past the end of a list are noise.
using Seed = std::variant<std::monostate, std::vector<SeedRow>, Prediction, Fill>;

struct Request {
  /// A conversation, raw text or token ids. In raw text, markers become special tokens, and `<bos>` is added if it is
  /// missing. Token ids are used as they are.
  std::variant<std::vector<Message>, std::string, Tokens> prompt;
  std::vector<Image> images;  ///< For raw text or ids: each `<|image|>` takes the next one.
  std::vector<Tool> tools;    ///< If there are none, a call that the model writes anyway comes back as text.
  ToolChoice tool_choice;
  std::optional<Constraint> constraint;
  Seed start;                      ///< In a conversation, a `Prediction` or a `Fill` needs `thinking` off.
  bool parallel_calls = true;      ///< If false, the reply ends with its first call.
  bool thinking = true;            ///< Whether a conversation asks the model to think first.
  bool preserve_thinking = false;  ///< Whether the model also sees the thoughts behind earlier turns' calls.
  bool open_reply = true;          ///< Whether a conversation ends by opening the model's turn.
  /// Whether the thought comes as `Text`, between its markers. A constraint turns this off.
  bool inline_thought = false;
  bool drafts = false;         ///< Whether each step is reported as a `Draft`.
  bool count_experts = false;  ///< Whether `Usage` says how many experts the passes touched.
  Sampling sampling;
  bool preserve_all_thinking = false;  ///< Whether the model sees every earlier thought.
  bool continue_reply = false;         ///< Whether the reply goes on from the last message, which is the assistant's.
  /// Only requests with the same salt share the prefix cache. Give each tenant its own, so that none can test guesses
  /// at another's prompts.
  std::string cache_salt;
  std::shared_ptr<MemoryMeter> memory;  ///< Unset: the request takes what it needs.
  /// The name of one of the engine's `adapters`. Empty: the adapter without a name if there is one, else the base
  /// model.
  std::string adapter;
};

}  // namespace fresco
