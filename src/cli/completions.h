// Scripts that complete fresco's commands and flags.
#pragma once

#include <string>
#include <vector>

namespace fresco::cli {

struct FlagSummary {
  std::string name;  ///< The long name, without its dashes.
  std::string help;
  bool takes_value = false;
  std::vector<std::string> choices;  ///< If there are none, the value is completed as a file name.
};

struct CommandSummary {
  std::string name;
  std::string help;
  std::vector<FlagSummary> flags;
};

std::string bash_completions(const std::vector<CommandSummary>& commands);
std::string zsh_completions(const std::vector<CommandSummary>& commands);
std::string fish_completions(const std::vector<CommandSummary>& commands);

}  // namespace fresco::cli
