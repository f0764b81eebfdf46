#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <limits>
#include <utility>

#include "base/sampling_numbers.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/completions.h"
#include "cli/llama_flags.h"
#include "runtime/memory_plan.h"

namespace fresco::cli {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr std::string_view kDiffusionGroup = "Diffusion Options";

/// Reads plain decimal numbers. CLI11's own conversion would take 010 as eight, and let NaN into any range.
template <class T>
T parse_number(const std::string& flag, const std::string& text, T least, T most) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc{} && rest == end && value >= least && value <= most) return value;
  throw UsageError(fmt::format("{} is '{}'; give a {}number from {} to {}", flag, text,
                               std::is_integral_v<T> ? "whole " : "", least, most));
}

/// The long name among an option's names, which comes last.
std::string long_name(const std::string& names) { return names.substr(names.rfind("--")); }

template <class T, class Target>
CLI::Option* add_number(CLI::App& app, const std::string& names, Target& target, T least, T most,
                        const std::string& help) {
  const auto store = [=, &target](const std::string& text) {
    target = parse_number(long_name(names), text, least, most);
  };
  return app.add_option_function<std::string>(names, store, help)->type_name(std::is_integral_v<T> ? "N" : "X");
}

/// Adds a numeric flag that also takes the value `unset`, such as -1, as other engines' flags do.
template <class T>
CLI::Option* add_optional_number(CLI::App& app, const std::string& names, std::optional<T>& target,
                                 const std::string& unset, T least, const std::string& help) {
  const auto store = [=, &target](const std::string& text) {
    if (text != unset) target = parse_number(long_name(names), text, least, std::numeric_limits<T>::max());
  };
  return app.add_option_function<std::string>(names, store, help)->type_name("N");
}

/// Adds a flag for one of `kSamplingNumbers`, with its range from there. The value `unset` keeps the default.
CLI::Option* add_sampling_number(CLI::App& app, const std::string& names, Sampling& sampling, std::string_view name,
                                 const std::string& help, std::optional<std::string_view> unset = {}) {
  const SamplingNumber& number = sampling_number(name);
  const auto store = [=, &sampling, &number](const std::string& text) {
    if (text == unset) return;
    const auto parse = [&]<class T>(T /*kind*/) -> double {
      return parse_number(long_name(names), text, static_cast<T>(number.least), static_cast<T>(number.most));
    };
    set_number(sampling, number, is_whole(number) ? parse(int{}) : parse(float{}));
  };
  return app.add_option_function<std::string>(names, store, help)->type_name(is_whole(number) ? "N" : "X");
}

/// Adds a flag that is given in GiB and stored in bytes.
void add_memory_size(CLI::App& app, const std::string& name, std::optional<std::size_t>& bytes, double least,
                     const std::string& help) {
  const auto store = [=, &bytes](const std::string& text) {
    bytes = static_cast<std::size_t>(parse_number(name, text, least, 1e6) * (1U << 30U));
  };
  app.add_option_function<std::string>(name, store, help)->type_name("GIB");
}

template <class T>
CLI::Option* add_choice(CLI::App& app, const std::string& name, T& target,
                        const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
  const std::string listed = CLI::detail::join(choices, [](const auto& choice) { return choice.first; }, "|");
  const auto store = [=, &target](const std::string& text) {
    const auto choice = std::ranges::find(choices, text, &std::pair<std::string, T>::first);
    if (choice == choices.end()) throw UsageError(fmt::format("{} is '{}'; give {}", name, text, listed));
    target = choice->second;
  };
  return app.add_option_function<std::string>(name, store, help)->type_name(listed);
}

/// Adds a text flag. An empty value stays distinct from an absent flag.
template <class T>
CLI::Option* add_text(CLI::App& app, const std::string& names, std::optional<T>& target, const std::string& kind,
                      const std::string& help) {
  const auto store = [&target](const std::string& text) { target = text; };
  return app.add_option_function<std::string>(names, store, help)->type_name(kind);
}

CLI::Option* add_quantize(CLI::App& app, Quantization& target, const std::string& help) {
  return add_choice(app, "--quantize", target, {kQuantizations.begin(), kQuantizations.end()}, help);
}

void add_threads(CLI::App& app, std::optional<int>& threads) {
  add_number(app, "--threads", threads, 1, kMaxThreads, "CPU threads (default: all)");
}

void add_device_choice(CLI::App& app, EngineOptions& engine) {
  app.add_option("--device", engine.device,
                 "Where to run; cuda:N and vulkan:N name a GPU (default: auto, a GPU if there is one)")
      ->type_name("auto|cpu|cuda|vulkan");
  app.add_option("--cuda-kernels", engine.cuda_kernels, "Use an older card's kernels (default: auto)")
      ->type_name("auto|sm80|sm86|sm89|sm90");
  app.add_option("--vulkan-kernels", engine.vulkan_kernels,
                 "Shaders with cooperative matrices, or without (default: auto)")
      ->type_name("auto|matrix|plain");
  add_threads(app, engine.threads);
}

void add_device_options(CLI::App& app, EngineOptions& engine) {
  add_device_choice(app, engine);
  add_number(app, "--tensor-parallel", engine.tensor_parallel, 1, kMaxTensorParallel,
             "Shards of the weights, one for each card (default: 1)");
  add_optional_number(app, "-c,--ctx-size", engine.context_tokens, "0", 1,
                      "Tokens of prompt and reply (default: 0, the model's or what fits)");
  add_quantize(app, engine.quantize, "Quantise while loading; the last three name the experts' encoding");
  add_memory_size(app, "--gpu-memory", engine.gpu_memory_bytes, 0.1,
                  "The most of the card to use (default: what is free, less 1 GB if others use it)");
  add_number(app, "--offload-layers", engine.offload_layers, 0, kMaxLayers,
             "Layers' worth of experts that stay in host RAM (default: as few as fit)");
  app.add_flag("--sparse-conditioning", engine.sparse_conditioning,
               "Condition a step on the last one's likely tokens alone: quicker, and not exact");
}

/// A `--lora` may name a repository, and `choose_adapters` then replaces that name with its folder.
CLI::Option* add_adapter(CLI::App& app, EngineOptions& engine) {
  const auto store = [&engine](const std::string& text) { engine.adapters = {{.folder = text}}; };
  return app.add_option_function<std::string>("--lora", store, "A LoRA adapter: PEFT's folder, or owner/name")
      ->type_name("ADAPTER");
}

/// What comes before `=` is a name, unless the whole text is a folder's.
Adapter parse_named_adapter(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (std::error_code error; equals == std::string::npos || std::filesystem::exists(text, error))
    return {.folder = text};
  return {.name = text.substr(0, equals), .folder = text.substr(equals + 1)};
}

void add_named_adapters(CLI::App& app, EngineOptions& engine) {
  const auto store = [&engine](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(engine.adapters), parse_named_adapter);
  };
  app.add_option_function<std::vector<std::string>>(
         "--lora", store, "LoRA adapters, which a request picks by NAME; one without a name serves every request")
      ->type_name("[NAME=]ADAPTER")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void add_sharing_options(CLI::App& app, EngineOptions& engine) {
  add_number(app, "--parallel", engine.parallel, 1, kMaxParallel, "Requests that share each step (default: 1)");
  app.add_flag_callback(
      "--no-prefix-cache", [&engine] { engine.prefix_cache = false; }, "Read every prompt from its start");
}

void add_canvas_policy(CLI::App& app, EngineOptions& engine) {
  add_choice(app, "--canvas-policy", engine.canvas_policy,
             {{"fixed", CanvasPolicy::fixed}, {"load", CanvasPolicy::load}},
             "load shortens canvases when many requests run (default: fixed)");
}

void add_diffusion_options(CLI::App& app, Sampling& sampling) {
  const std::string group(kDiffusionGroup);
  add_sampling_number(app, "--max-denoising-steps", sampling, "max_denoising_steps",
                      "Most steps for a block (default: the checkpoint's)")
      ->group(group);
  add_choice(app, "--diffusion-sampler", sampling.sampler, {kSamplers.begin(), kSamplers.end()},
             "Which rows keep their token at each step (default: entropy-bound)")
      ->group(group);
  add_sampling_number(app, "--diffusion-threshold", sampling, "threshold",
                      "Top probability at which confidence-threshold reveals a row (default: 0.9)")
      ->group(group);
  const auto add_setting = [&](const std::string& name, const std::string& help) {
    add_sampling_number(app, "--diffusion-" + replace_all(name, "_", "-"), sampling, name, help)->group(group);
  };
  add_setting("entropy_bound", "Most entropy that a step accepts (default: the checkpoint's; for orl, 0.12)");
  add_setting("t_max", "Temperature of a block's first step (default: the checkpoint's; for orl, 0.8)");
  add_setting("t_min", "Temperature that a block falls towards (default: the checkpoint's; for orl, 0.5)");
  add_setting("stability_threshold", "Steps that the argmax must hold to end a block (default: the checkpoint's)");
  add_setting("confidence_threshold", "Mean entropy below which a block may end (default: the checkpoint's)");
  app.add_flag("--diffusion-freeze-rows", sampling.freeze_rows,
               "An accepted row keeps its argmax, and a block ends when all are accepted")
      ->group(group);
  add_sampling_number(app, "--diffusion-min-canvas-length", sampling, "min_canvas_length",
                      "Least rows of a canvas when few tokens are left (default: 64)")
      ->group(group);
  add_sampling_number(app, "--diffusion-max-canvas-length", sampling, "max_canvas_length",
                      "Most rows of a canvas (default: the checkpoint's)")
      ->group(group);
  app.add_flag("--diffusion-full-canvas", sampling.full_canvas, "Always use the checkpoint's canvas length")
      ->group(group);
}

CLI::Option* add_image_budget(CLI::App& app, std::optional<int>& target, const std::string& help) {
  std::vector<std::pair<std::string, std::optional<int>>> choices;
  choices.reserve(kImageBudgets.size());
  for (const int budget : kImageBudgets) choices.emplace_back(std::to_string(budget), budget);
  return add_choice(app, "--image-tokens", target, choices, help);
}

template <class Target>
void add_mode(CLI::App& app, Target& mode) {
  add_choice<Target>(app, "--mode", mode, {{"diffusion", Mode::diffusion}, {"autoregressive", Mode::autoregressive}},
                     "A canvas at a time, or left to right (default: diffusion, but for Gemma 4)");
}

void add_autoregressive_options(CLI::App& app, Sampling& sampling) {
  const std::string group = "Autoregressive Options";
  add_sampling_number(app, "--top-k", sampling, "top_k",
                      "Draw from this many tokens; 0 is all (default: the checkpoint's)")
      ->group(group);
  add_sampling_number(app, "--top-p", sampling, "top_p",
                      "Draw from the fewest that are this likely (default: the checkpoint's)")
      ->group(group);
  add_sampling_number(app, "--min-p", sampling, "min_p", "Drop tokens below this share of the best (default: 0)")
      ->group(group);
  add_sampling_number(app, "--repeat-penalty", sampling, "repetition_penalty",
                      "Divides the logits of tokens seen (default: 1)")
      ->group(group);
  add_sampling_number(app, "--presence-penalty", sampling, "presence_penalty",
                      "Taken off the logits of tokens written (default: 0)")
      ->group(group);
  add_sampling_number(app, "--frequency-penalty", sampling, "frequency_penalty", "The same, for each time (default: 0)")
      ->group(group);
}

void add_generation_options(CLI::App& app, Sampling& sampling, EngineOptions& engine) {
  add_sampling_number(app, "-t,--temp", sampling, "temperature", "Temperature; 0 takes the argmax (default: 1)");
  add_optional_number<std::uint64_t>(app, "-s,--seed", sampling.seed, "-1", 0,
                                     "The same seed gives the same output on one device (default: -1, random)");
  add_sampling_number(app, "--reasoning-budget", sampling, "reasoning_budget",
                      "Close the thought after this many tokens (default: -1, never)", "-1");
  app.add_flag_callback(
      "--allow-loops", [&sampling] { sampling.end_loops = false; }, "Let a reply go on that only repeats itself");
  app.add_flag("--ignore-eos", sampling.ignore_eos, "Go on past stop tokens, as benchmarks need");
  add_sampling_number(app, "--min-tokens", sampling, "min_tokens",
                      "Fewest tokens before a reply may stop (default: 0)");
  add_image_budget(app, engine.image_tokens, "Most soft tokens for an image (default: the checkpoint's)");
  app.add_flag_callback(
      "--no-vision", [&engine] { engine.vision = false; }, "Leave the vision tower out, and refuse images");
  add_device_options(app, engine);
  add_mode(app, sampling.mode);
  add_diffusion_options(app, sampling);
  add_autoregressive_options(app, sampling);
}

void add_store(CLI::App& app, std::optional<std::filesystem::path>& store, const std::string& flag = "--models-dir") {
  add_text(app, flag, store, "DIR", "The model store (default: FRESCO_MODELS_DIR, or ~/.cache/fresco/models)");
}

/// llama-server gives --models-dir another meaning, so `serve` also takes mlxcel's name for it.
CLI::Option* add_model(CLI::App& app, ModelChoice& model, const std::string& store_flag = "--models-dir") {
  CLI::Option* option = add_text(app, "-m,--model", model.name, "MODEL",
                                 "A folder, a GGUF file, or [owner/]name[:QUANT] (default: a small demo model)");
  add_store(app, model.store, store_flag);
  app.add_flag("--offline", model.offline, "Never download");
  return option;
}

void add_refused_options(CLI::App& app) {
  for (const std::string medium : {"audio", "video"}) {
    const auto refuse = [medium](const std::vector<std::string>& /*files*/) {
      throw UsageError(
          fmt::format("--{0} is not supported: fresco takes no {0} input; describe it in the prompt", medium));
    };
    app.add_option_function<std::vector<std::string>>("--" + medium, refuse)->expected(0, -1)->group("");
  }
}

/// Returns the options that only make sense with the chat template.
template <class Conversation>
std::array<CLI::Option*, 2> add_conversation_options(CLI::App& app, Conversation& command) {
  add_model(app, command.model);
  add_adapter(app, command.engine);
  add_sampling_number(app, "-n,--max-tokens", command.sampling, "max_tokens",
                      "Most tokens of thought and answer (default: -1, to the context's end)", "-1");
  return {add_text(app, "--system", command.system, "TEXT", "A system message"),
          add_choice(app, "--reasoning", command.thinking, {{"on", true}, {"off", false}},
                     "Whether the model thinks first (default: on)")};
}

CLI::App* add_chat(CLI::App& root, ChatCommand& command) {
  CLI::App& app = *root.add_subcommand("chat", "Talk to the model, and watch it denoise");
  add_conversation_options(app, command);
  add_generation_options(app, command.sampling, command.engine);
  return &app;
}

CLI::App* add_generate(CLI::App& root, GenerateCommand& command) {
  CLI::App& app = *root.add_subcommand("generate", "Answer a prompt")->alias("gen");
  const auto [system, reasoning] = add_conversation_options(app, command);
  add_text(app, "-p,--prompt", command.prompt, "TEXT", "The prompt (default: standard input)");
  add_text(app, "-f,--file", command.prompt_file, "FILE", "A UTF-8 file with the prompt, or with what follows -p");
  app.add_option("--image", command.images, "PNG, JPEG, WebP or GIF files, which come before the text")
      ->type_name("FILE");
  app.add_flag("--no-chat-template", command.raw_prompt, "Use the prompt as it is; its markers are special tokens")
      ->excludes(system, reasoning);

  auto* schema = add_text(app, "--json-schema", command.schema_file, "FILE", "Answer with JSON that fits this schema");
  add_text(app, "--regex", command.regex, "REGEX", "Answer with text that matches this, as a whole")->excludes(schema);

  auto* fill =
      add_text(app, "--fill", command.fill, "TEXT", "The answer, with gaps such as {{8}} for the model to fill");
  add_text(app, "--prediction", command.prediction_file, "FILE", "A draft of the answer, to start from")
      ->excludes(fill);

  add_generation_options(app, command.sampling, command.engine);
  app.add_flag("--live", command.live, "On a terminal, redraw the canvas at each step");
  app.add_flag("--profile", command.profile, "Report where the time went");
  add_text(app, "--trace", command.trace, "FILE", "Write each step as a line of JSON");
  add_refused_options(app);
  return &app;
}

void add_network_options(CLI::App& app, ServeCommand& command) {
  server::ServerOptions& options = command.server;
  const auto add_seconds = [&](const std::string& name, std::chrono::seconds& target, int least,
                               const std::string& help) {
    const auto store = [=, &target](const std::string& text) {
      target = std::chrono::seconds(parse_number(name, text, least, 1'000'000));
    };
    app.add_option_function<std::string>(name, store, help)->type_name("SECONDS");
  };
  app.add_option("--host", options.http.host, "The address to listen on (default: 127.0.0.1)");
  add_number(app, "--port", options.http.port, 0, 65535, "0 picks a free one (default: 8080)");
  add_text(app, "--api-key", command.api_keys, "KEY[,KEY]",
           "Keys, one of which clients must send (Env:LLAMA_API_KEY or LLAMA_ARG_API_KEY)");
  add_text(app, "--api-key-file", command.api_key_file, "FILE", "The same, one on each line");
  add_choice(app, "--require-api-key", command.requires_key, {{"on", true}, {"off", false}},
             "Whether to refuse to start without a key (default: off)");
  app.add_option("--allow-origin", options.access.origins, "Web origins whose pages may call the server, or *")
      ->delimiter(',');
  app.add_option("--allow-host", options.access.hosts, "Names by which the server may be reached, or *")
      ->delimiter(',');
  app.add_option("--allow-image-host", options.access.image_hosts, "Hosts from which image URLs may be fetched")
      ->delimiter(',');
  add_number(app, "--max-images", options.defaults.max_images, 0, 10000, "Images in a request (default: 256)");
  add_number<std::size_t>(app, "--max-image-payload-size", options.defaults.max_image_bytes, 1, server::kMaxBodyBytes,
                          "Bytes of one image's file (default: 67108864)");
  add_number(app, "--max-queue-depth", command.engine.max_waiting, 0, 1'000'000,
             "Requests that may wait (default: 32)");
  add_memory_size(app, "--request-memory", options.request_memory_bytes, 0.01,
                  "Host memory for all requests together (default: a quarter of what is free, up to 4)");
  add_seconds("--timeout", options.http.timeout, 1, "How long a client may stall or idle (default: 10)");
  add_seconds("--drain-timeout", options.drain_timeout, 0, "How long requests may run on after SIGTERM (default: 25)");
  app.add_flag("--metrics", "No effect: /metrics is always served");
}

/// Each flag's variable is LLAMA_ARG_ and its name in capitals, as with llama-server and mlxcel.
void add_variables(CLI::App& app) {
  for (CLI::Option* option : app.get_options([&](CLI::Option* each) { return each != app.get_help_ptr(); })) {
    const std::string name = upper_case(replace_all(option->get_lnames().front(), "-", "_"));
    if (name != "API_KEY") option->envname("LLAMA_ARG_" + name);  // `serve` reads the key's two variables itself
  }
}

CLI::App* add_serve(CLI::App& root, ServeCommand& command) {
  CLI::App& app = *root.add_subcommand("serve", "Serve OpenAI's, Anthropic's and Ollama's APIs, and a chat page");
  protocol::Defaults& defaults = command.server.defaults;
  add_model(app, command.model, "--model-store-root,--models-dir");
  add_named_adapters(app, command.engine);
  add_text(app, "-a,--alias", command.alias, "NAME", "The model's name for clients (default: its folder's)");
  add_network_options(app, command);
  add_choice(app, "--reasoning", command.thinking, {{"on", true}, {"off", false}, {"auto", std::nullopt}},
             "Whether the model thinks first, unless a request says (default: on)");
  add_choice(app, "--reasoning-format", defaults.inline_thought, {{"auto", false}, {"deepseek", false}, {"none", true}},
             "none leaves the thought in content (default: auto, in reasoning_content)");
  add_choice(app, "--reasoning-alias-field", defaults.reasoning_alias, {{"reasoning", true}, {"none", false}},
             "The field that repeats reasoning_content (default: reasoning)");
  add_text(app, "--chat-template-kwargs", command.template_kwargs, "JSON",
           "Defaults for enable_thinking and preserve_thinking");
  add_sampling_number(app, "-n,--n-predict", defaults.sampling, "max_tokens",
                      "Most tokens of any reply (default: -1, to the context's end)", "-1");
  add_generation_options(app, defaults.sampling, command.engine);
  add_sharing_options(app, command.engine);
  add_canvas_policy(app, command.engine);
  add_variables(app);
  return &app;
}

CLI::App* add_batch(CLI::App& root, BatchCommand& command) {
  CLI::App& app = *root.add_subcommand("batch", "Answer a file of requests in OpenAI's batch format");
  add_model(app, command.model);
  app.add_option("-i,--input", command.input, "A request on each line")->type_name("FILE")->required();
  app.add_option("-o,--output", command.output, "Gets a result on each line; those that it has are not run again")
      ->type_name("FILE")
      ->required();
  add_choice(app, "--reasoning", command.thinking, {{"on", true}, {"off", false}},
             "Whether the model thinks first, unless a request says (default: on)");
  add_sampling_number(app, "-n,--max-tokens", command.sampling, "max_tokens",
                      "Most tokens of any reply (default: -1, to the context's end)", "-1");
  add_generation_options(app, command.sampling, command.engine);
  add_sharing_options(app, command.engine);
  add_named_adapters(app, command.engine);
  add_canvas_policy(app, command.engine);
  return &app;
}

CLI::App* add_bench(CLI::App& root, BenchCommand& command) {
  CLI::App& app = *root.add_subcommand("bench", "Time a denoising step");
  BenchOptions& options = command.options;
  auto* model = add_model(app, command.model);
  auto* synthetic =
      app.add_flag("--synthetic", command.synthetic, "Use random weights of the real model's shape")->excludes(model);
  add_number(app, "--layers", options.layers, 1, 1024, "Layers of the synthetic model (default: 30)")->needs(synthetic);
  std::vector<std::pair<std::string, Layout>> layouts;
  for (const Layout& layout : published_layouts()) layouts.emplace_back(layout.name, layout);
  add_choice(app, "--layout", options.layout, layouts, "Encode the random weights as this published checkpoint does")
      ->needs(synthetic);
  add_choice(app, "--routing", options.routing, {{"standard", LoadSpread::standard}, {"skewed", LoadSpread::skewed}},
             "How the rows are spread over the experts (default: standard)")
      ->needs(synthetic);
  add_number(app, "--lora-rank", options.lora_rank, 1, kMaxLoraRank, "Run a random LoRA adapter of this rank")
      ->excludes(add_adapter(app, options.engine));
  add_number(app, "--prompt-tokens", options.prompt_tokens, 1, kMaxInt, "Tokens before the canvas (default: 4096)");
  add_number(app, "--canvas", options.canvas, 1, kMaxInt, "Rows of the canvas (default: the model's)");
  add_number(app, "--experts-touched", options.experts_touched, 1, kMaxInt,
             "Experts that each layer uses (default: 84 if synthetic, else the router's choice)");
  add_number(app, "--experts-changing", options.experts_changing, 0, kMaxExperts,
             "Of those, how many each step replaces with others (default: 0)");
  add_image_budget(app, options.image_tokens, "Also time the vision tower, on a square image of this budget");
  add_number(app, "--steps", options.steps, 1, 100000, "Steps to time (default: 20)");
  add_device_options(app, options.engine);
  add_sharing_options(app, options.engine);
  add_mode(app, options.mode);
  app.add_flag("--json", command.json, "Report as JSON");
  return &app;
}

/// Adds the options of the commands that do not load the model, and only ask how it would fit.
void add_fit_options(CLI::App& app, ModelChoice& model, EngineOptions& engine) {
  add_text(app, "model,-m,--model", model.name, "MODEL", "Which model")->required();
  add_named_adapters(app, engine);
  add_store(app, model.store);
  add_device_options(app, engine);
  add_sharing_options(app, engine);
}

CLI::App* add_download(CLI::App& root, DownloadCommand& command) {
  CLI::App& app = *root.add_subcommand("download", "Fetch a model from Hugging Face into the store");
  add_fit_options(app, command.model, command.engine);
  app.add_flag("--offline", command.model.offline, "Only say where it lies");
  return &app;
}

CLI::App* add_inspect(CLI::App& root, InspectCommand& command) {
  CLI::App& app = *root.add_subcommand("inspect", "Show a model's layout and size, and how it fits this machine");
  add_fit_options(app, command.model, command.engine);
  return &app;
}

CLI::App* add_save(CLI::App& root, QuantizeCommand& command) {
  CLI::App& app = *root.add_subcommand("quantize", "Save a quantised copy of a model");
  add_model(app, command.model);
  add_quantize(app, command.engine.quantize, "The last three name the experts' encoding")->required();
  app.add_option("-o,--output", command.output, "A new folder")->type_name("DIR")->required();
  add_threads(app, command.engine.threads);
  return &app;
}

CLI::App* add_models(CLI::App& root, ModelsCommand& command) {
  CLI::App& app = *root.add_subcommand("models", "Name the published checkpoints, and the one that suits this machine");
  add_device_options(app, command.engine);
  app.parse_complete_callback([&] {
    for (const CLI::Option* option : app.parse_order()) {
      command.flags += " " + option->get_name();
      if (option->get_expected_min() > 0) command.flags += " " + option->results().back();
    }
  });
  return &app;
}

CLI::App* add_list(CLI::App& root, ListCommand& command) {
  CLI::App& app = *root.add_subcommand("list", "List the models on this machine")->alias("ls");
  add_store(app, command.store);
  return &app;
}

CLI::App* add_remove(CLI::App& root, RemoveCommand& command) {
  CLI::App& app = *root.add_subcommand("rm", "Remove a model from the store");
  app.add_option("model", command.name, "[owner/]name[:QUANT]")->required();
  add_store(app, command.store);
  return &app;
}

CLI::App* add_devices(CLI::App& root, DevicesCommand& /*command*/) {
  return root.add_subcommand("devices", "List this machine's devices, and why any cannot be used");
}

CLI::App* add_check(CLI::App& root, CheckCommand& command) {
  CLI::App& app = *root.add_subcommand("check", "Test a GPU against the CPU, on every kind of operation");
  add_device_choice(app, command.engine);
  return &app;
}

/// Adds a subcommand, which is stored in `chosen` if the user gives it.
template <class Subcommand>
void offer(CLI::App& root, CLI::App* (*add)(CLI::App&, Subcommand&), std::optional<Command>& chosen) {
  const auto command = std::make_shared<Subcommand>();
  add(root, *command)->callback([command, &chosen] { chosen = *command; });
}

std::vector<CommandSummary> summarise(const CLI::App& root) {
  std::vector<CommandSummary> commands;
  for (const CLI::App* app : root.get_subcommands({})) {
    CommandSummary& command = commands.emplace_back(app->get_name(), app->get_description());
    for (const CLI::Option* option : app->get_options()) {
      if (option->get_group().empty()) continue;
      const std::string kind = option->get_type_name();
      std::vector<std::string> choices = CLI::detail::split(kind.substr(0, kind.find('[')), '|');
      if (choices.size() < 2) choices.clear();
      for (const std::string& name : option->get_lnames())
        command.flags.push_back({name, option->get_description(), option->get_expected_min() > 0, choices});
    }
  }
  return commands;
}

void offer_completions(CLI::App& root, std::optional<Command>& chosen) {
  CLI::App& app = *root.add_subcommand("completions", "Print a shell's completions");
  const auto write = std::make_shared<decltype(&bash_completions)>();
  add_choice(app, "shell", *write, {{"bash", bash_completions}, {"zsh", zsh_completions}, {"fish", fish_completions}},
             "Which shell")
      ->required();
  app.callback([write, &root, &chosen] { chosen = PrintCommand{(*write)(summarise(root))}; });
}

/// The parser would read llama.cpp's `-ngl` as `-n gl`, and its `-hf` as a call for help. So this comes first.
void refuse_llama_flags(const CLI::App& root, const std::vector<std::string>& arguments) {
  const CLI::App* app = &root;
  bool is_value = false;
  for (const std::string& argument : arguments) {
    if (std::exchange(is_value, false)) continue;
    if (argument == "--") return;
    if (const CLI::App* subcommand = app->get_subcommand_no_throw(argument)) app = subcommand;
    if (!argument.starts_with('-')) continue;
    const std::string flag = argument.substr(0, argument.find('='));
    if (const CLI::Option* option = app->get_option_no_throw(flag)) {
      is_value = option->get_expected_min() > 0 && flag == argument;
    } else if (const auto instead = instead_of_llama_flag(flag)) {
      throw UsageError(fmt::format("{} is a flag of llama.cpp's; {}", flag, *instead));
    } else if (flag.starts_with("-h")) {
      throw UsageError(fmt::format("the flag {} is unknown; see --help", flag));
    }
  }
}

}  // namespace

Command parse_command_line(const std::vector<std::string>& arguments) {
  CLI::App app("fresco runs DiffusionGemma, which writes a block of text at a time.", "fresco");
  app.set_version_flag("--version", fmt::format("fresco {}", version()));
  app.require_subcommand(0, 1);
  std::optional<Command> chosen;
  offer(app, add_generate, chosen);
  offer(app, add_chat, chosen);
  offer(app, add_serve, chosen);
  offer(app, add_batch, chosen);
  offer(app, add_bench, chosen);
  offer(app, add_models, chosen);
  offer(app, add_download, chosen);
  offer(app, add_list, chosen);
  offer(app, add_remove, chosen);
  offer(app, add_inspect, chosen);
  offer(app, add_save, chosen);
  offer(app, add_devices, chosen);
  offer(app, add_check, chosen);
  offer_completions(app, chosen);
  refuse_llama_flags(app, arguments);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion& request) {
    return PrintCommand{fmt::format("{}\n", request.what())};
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  if (chosen) return *chosen;
  throw UsageError("no command was given; try `fresco generate -p \"Hello!\"`, or see --help");
}

}  // namespace fresco::cli
