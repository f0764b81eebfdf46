#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "benchmark/benchmark.h"
#include "fresco/engine.h"
#include "server/server.h"

namespace fresco::cli {

enum ExitCode : std::uint8_t { kSuccess = 0, kFailure = 1, kUsage = 2, kInterrupted = 130 };

/// A mistake in how the program was called.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct ModelChoice {
  std::optional<std::string> name;  ///< A model's name, or a path.
  std::optional<std::filesystem::path> store;
  bool offline = false;
};

struct GenerateCommand {
  ModelChoice model;
  std::optional<std::string> prompt;
  std::optional<std::filesystem::path> prompt_file;
  std::optional<std::string> system;
  std::optional<std::filesystem::path> schema_file;
  std::optional<std::string> regex;
  std::vector<std::string> images;
  bool raw_prompt = false;
  std::optional<std::string> fill;
  std::optional<std::filesystem::path> prediction_file;
  std::optional<bool> thinking;
  bool live = false;
  bool profile = false;
  std::optional<std::filesystem::path> trace;
  Sampling sampling;
  EngineOptions engine;
};

struct ChatCommand {
  ModelChoice model;
  std::optional<std::string> system;
  std::optional<bool> thinking;
  Sampling sampling;
  EngineOptions engine;
};

struct ServeCommand {
  ModelChoice model;
  std::optional<std::string> alias;
  std::optional<std::string> api_keys;
  std::optional<std::filesystem::path> api_key_file;
  bool requires_key = false;
  std::optional<bool> thinking;
  std::optional<std::string> template_kwargs;
  server::ServerOptions server;
  EngineOptions engine{.max_waiting = 32};
};

struct BatchCommand {
  ModelChoice model;
  std::filesystem::path input;
  std::filesystem::path output;
  std::optional<bool> thinking;
  Sampling sampling;
  EngineOptions engine;
};

struct BenchCommand {
  ModelChoice model;
  bool synthetic = false;
  bool json = false;
  BenchOptions options;
};

struct DownloadCommand {
  ModelChoice model;
  EngineOptions engine;
};

struct InspectCommand {
  ModelChoice model;
  EngineOptions engine;
};

struct QuantizeCommand {
  ModelChoice model;
  EngineOptions engine;
  std::filesystem::path output;
};

struct ModelsCommand {
  EngineOptions engine;
  std::string flags;  ///< Those that set `engine`, each after a space, to repeat in the command that is advised.
};

struct ListCommand {
  std::optional<std::filesystem::path> store;
};

struct RemoveCommand {
  std::string name;
  std::optional<std::filesystem::path> store;
};

struct DevicesCommand {};

struct CheckCommand {
  EngineOptions engine;
};

/// Help, the version or completions.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<GenerateCommand, ChatCommand, ServeCommand, BatchCommand, BenchCommand, DownloadCommand,
                             InspectCommand, QuantizeCommand, ModelsCommand, ListCommand, RemoveCommand, DevicesCommand,
                             CheckCommand, PrintCommand>;

/// Throws `UsageError`.
Command parse_command_line(const std::vector<std::string>& arguments);

ExitCode run(const GenerateCommand& command);
ExitCode run(const ChatCommand& command);
ExitCode run(const ServeCommand& command);
ExitCode run(const BatchCommand& command);
ExitCode run(const BenchCommand& command);
ExitCode run(const DownloadCommand& command);
ExitCode run(const InspectCommand& command);
ExitCode run(const QuantizeCommand& command);
ExitCode run(const ModelsCommand& command);
ExitCode run(const ListCommand& command);
ExitCode run(const RemoveCommand& command);
ExitCode run(const DevicesCommand& command);
ExitCode run(const CheckCommand& command);

/// Parses and runs, and turns what is thrown into one line and an exit code.
ExitCode run_program(const std::vector<std::string>& arguments);

}  // namespace fresco::cli
