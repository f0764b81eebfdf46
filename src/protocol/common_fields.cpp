#include "protocol/common_fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/sampling_numbers.h"
#include "protocol/canvas_fields.h"

namespace fresco::protocol {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr std::int64_t kMaxInt64 = std::numeric_limits<std::int64_t>::max();
constexpr int kMaxChoices = 128;
/// The most denoising steps that a request may ask for, so that one block cannot hold the engine for ever.
constexpr int kMaxSteps = 1024;

/// A request's name for one of `kSamplingNumbers`. A number that is not listed here has its own name.
struct Spelling {
  std::string_view number;
  std::string_view field;  ///< Empty if each protocol reads the number in its own way.
};

/// If a request has several spellings of one number, the last here wins.
constexpr auto kSpellings = std::to_array<Spelling>({
    {"max_tokens", ""},
    {"logprobs", ""},
    {"reasoning_budget", "thinking_token_budget"},   // vLLM's
    {"reasoning_budget", "thinking_budget_tokens"},  // llama.cpp's
    {"reasoning_budget", "reasoning_budget"},
    {"repetition_penalty", "repeat_penalty"},
    {"repetition_penalty", "repetition_penalty"},
    {"threshold", "threshold"},
    {"threshold", "diffusion_threshold"},
    {"min_canvas_length", "diffusion_min_canvas_length"},
    {"max_canvas_length", "diffusion_max_canvas_length"},
    {"entropy_bound", "entropy_bound"},
    {"entropy_bound", "diffusion_entropy_bound"},
    {"t_min", "t_min"},
    {"t_min", "diffusion_t_min"},
    {"t_max", "t_max"},
    {"t_max", "diffusion_t_max"},
    {"stability_threshold", "stability_threshold"},
    {"stability_threshold", "diffusion_stability_threshold"},
    {"confidence_threshold", "confidence_threshold"},
    {"confidence_threshold", "diffusion_confidence_threshold"},
});

void read_number(const Field& field, const SamplingNumber& number, Sampling& sampling) {
  if (!field.present()) return;
  // With -1, other servers' clients ask for no limit.
  if (number.name == "top_k" && field.json() == -1) {
    sampling.top_k = 0;
  } else if (number.name == "reasoning_budget" && field.json() == -1) {
    sampling.reasoning_budget.reset();
  } else if (is_whole(number)) {
    const int most = number.name == "max_denoising_steps" ? kMaxSteps : static_cast<int>(number.most);
    set_number(sampling, number, field.integer(static_cast<int>(number.least), most));
  } else {
    set_number(sampling, number, field.number(static_cast<float>(number.least), static_cast<float>(number.most)));
  }
}

void read_numbers(const Field& body, Sampling& sampling) {
  const Field vllm = body["vllm_xargs"];
  read_number(vllm["diffusion_max_steps"], sampling_number("max_denoising_steps"), sampling);
  read_number(vllm["diffusion_canvas_length"], sampling_number("min_canvas_length"), sampling);
  read_number(vllm["diffusion_canvas_length"], sampling_number("max_canvas_length"), sampling);
  for (const SamplingNumber& number : kSamplingNumbers) {
    const bool has_spelling = std::ranges::count(kSpellings, number.name, &Spelling::number) > 0;
    if (!has_spelling) read_number(body[number.name], number, sampling);
  }
  for (const auto& [number, field] : kSpellings) {
    if (!field.empty()) read_number(body[field], sampling_number(number), sampling);
  }
}

/// Reads a token budget, and limits it to the server's `cap`. As in llama.cpp, -1 means that the request sets none.
std::optional<int> read_budget(const Field& field, std::optional<int> cap) {
  if (!field.present() || field.json() == -1) return cap;
  return static_cast<int>(std::min<std::int64_t>(field.integer64(1, kMaxInt64), cap.value_or(kMaxInt)));
}

std::optional<Constraint> read_response_format(const Field& format) {
  const std::string type = format.present() ? format["type"].text() : "text";
  if (type == "text") return {};
  if (type != "json_object" && type != "json_schema") format["type"].refuse("text, json_object and json_schema");
  if (type == "json_schema") return schema_constraint(format["json_schema"]);
  // llama.cpp also takes a schema beside json_object.
  return format["schema"].present() ? schema_constraint(format) : any_object_constraint(format);
}

std::vector<std::string> read_stops(const Field& field) {
  if (!field.present()) return {};
  if (field.is_list() && field.json().size() > kMaxStopStrings)
    field.refuse(fmt::format("at most {}", kMaxStopStrings));
  std::vector<std::string> stops;
  for (const Field& item : field.is_list() ? field.items() : std::vector{field}) {
    std::string stop = item.text();
    if (stop.size() > kMaxStopBytes) item.refuse(fmt::format("at most {} bytes", kMaxStopBytes));
    if (!stop.empty()) stops.push_back(std::move(stop));  // web forms send an empty string to mean none
  }
  return stops;
}

void read_mode_and_sampler(const Field& body, Sampling& sampling) {
  if (const Field mode = body["mode"]; mode.present()) {
    const bool is_diffusion = mode.text() == "diffusion";
    if (!is_diffusion && mode.text() != "autoregressive") mode.refuse(R"("diffusion" or "autoregressive")");
    sampling.mode = is_diffusion ? Mode::diffusion : Mode::autoregressive;
  }
  if (const Field sampler = body["diffusion_sampler"]; sampler.present()) {
    const auto* named = std::ranges::find_if(kSamplers, [&](const auto& each) { return sampler.text() == each.first; });
    if (named == kSamplers.end()) sampler.refuse(fmt::format("{}", fmt::join(std::views::keys(kSamplers), ", ")));
    sampling.sampler = named->second;
  }
  sampling.full_canvas = body["diffusion_full_canvas"].boolean(sampling.full_canvas);
  sampling.freeze_rows = body["diffusion_freeze_rows"].boolean(sampling.freeze_rows);
}

/// Ollama's clients add the tag `:latest` to a name.
std::string adapter_named(std::string_view model, const Defaults& defaults) {
  constexpr std::string_view kTag = ":latest";
  const std::string_view untagged = model.ends_with(kTag) ? model.substr(0, model.size() - kTag.size()) : model;
  for (const std::string_view name : {model, untagged}) {
    if (std::ranges::count(defaults.adapters, name) > 0) return std::string(name);
  }
  return {};
}

}  // namespace

Field parse_body(std::string body) {
  Field root = Field::from_user(std::move(body), "the request body");
  if (!root.json().is_object()) root.refuse("a JSON object");
  return root;
}

std::optional<std::uint64_t> read_seed(const Field& field, std::optional<std::uint64_t> fallback) {
  if (!field.present()) return fallback;
  if (field.json().is_number_unsigned()) return field.json().get<std::uint64_t>();
  const std::int64_t seed = field.integer64(-kMaxInt64 - 1, kMaxInt64);
  return seed == -1 ? std::nullopt : std::optional(static_cast<std::uint64_t>(seed));
}

Sampling read_sampling(const Field& body, const Defaults& defaults, const Field& max_tokens, const Field& stops) {
  refuse_if_set(body, {"logit_bias", "stop_token_ids", "bad_words", "allowed_token_ids"}, "leave it out");
  Sampling sampling = defaults.sampling;
  sampling.max_tokens = read_budget(max_tokens, sampling.max_tokens);
  sampling.seed = read_seed(body["seed"], sampling.seed);
  sampling.stop = read_stops(stops);
  sampling.ignore_eos = body["ignore_eos"].boolean(sampling.ignore_eos);
  read_numbers(body, sampling);
  read_mode_and_sampler(body, sampling);
  return sampling;
}

void read_tenant(const Field& body, const Defaults& defaults, Request& request) {
  // With the length in front, no salt can make one tenant's name into another's.
  request.cache_salt =
      fmt::format("{}:{}{}", defaults.tenant.size(), defaults.tenant, body["cache_salt"].text_or_empty());
  request.memory = defaults.memory;
  if (body["model"].is_text()) request.adapter = adapter_named(body["model"].text_view(), defaults);
}

Defaults replying_as(const Request& request, Defaults defaults) {
  if (!request.adapter.empty()) defaults.model = request.adapter;
  return defaults;
}

Call read_common_fields(const Field& body, const Defaults& defaults) {
  Call call{.choices = body["n"].integer(1, kMaxChoices, 1), .stream = body["stream"].boolean(false)};
  const Field budget = body["max_completion_tokens"].present() ? body["max_completion_tokens"] : body["max_tokens"];
  call.request.sampling = read_sampling(body, defaults, budget, body["stop"]);
  call.request.constraint = read_constraint(body);
  call.request.start = read_start(body);
  read_tenant(body, defaults, call.request);
  return call;
}

Constraint schema_constraint(const Field& format) {
  const Field schema = format["schema"];
  if (!schema.present()) schema.refuse("a JSON schema");
  return {.text = to_json_text_as_written(schema.json()),
          .name = schema.path(),
          .description = format["description"].text_or_empty()};
}

Constraint any_object_constraint(const Field& format) {
  return {.text = R"({"type":"object"})", .name = format.path()};
}

std::optional<Constraint> read_constraint(const Field& body) {
  refuse_if_set(body,
                {"json_schema", "grammar", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
                 "structured_outputs"},
                "use response_format or regex");
  std::optional<Constraint> format = read_response_format(body["response_format"]);
  const Field regex = body["regex"];
  if (regex.text_or_empty().empty()) return format;
  if (format) regex.reject("cannot hold together with response_format; give one of them");
  return Constraint{Constraint::Kind::regex, regex.text(), regex.path()};
}

std::optional<int> read_logprobs(const Field& body) {
  const int alternatives = body["top_logprobs"].integer(0, kMaxAlternatives, 0);
  if (body["logprobs"].boolean(false)) return alternatives;
  if (alternatives > 0) body["top_logprobs"].reject("needs logprobs; set that to true");
  return {};
}

bool wants_usage_frame(const Field& body) { return body["stream_options"]["include_usage"].boolean(false); }

void refuse_chat_extensions(const Field& body) {
  refuse_if_set(body,
                {"x_diffusion_drafts", "prediction", "fill", "response_format", "regex", "continue_final_message"},
                "use /v1/chat/completions");
}

Tokens read_token_ids(const Field& list) {
  Tokens tokens;
  for (const Field& id : list.items()) tokens.push_back(id.integer(0, kMaxInt));
  return tokens;
}

void refuse_if_set(const Field& body, std::initializer_list<const char*> keys, std::string_view remedy) {
  for (const char* key : keys) {
    const Field field = body[key];
    const nlohmann::json& value = field.json();
    const bool empty = value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
    if (!empty && value != false && value != 0) field.reject(fmt::format("is not supported; {}", remedy));
  }
}

}  // namespace fresco::protocol
