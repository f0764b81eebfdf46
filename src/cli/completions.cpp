#include "cli/completions.h"

#include <fmt/ranges.h>

#include "base/text.h"

namespace fresco::cli {
namespace {

/// Quotes text as one word, in a way that bash, zsh and fish all accept.
std::string shell_word(std::string_view text) { return "'" + replace_all(text, "'", R"('\'')") + "'"; }

}  // namespace

std::string bash_completions(const std::vector<CommandSummary>& commands) {
  std::string names;
  std::string cases;
  for (const CommandSummary& command : commands) {
    names += command.name + " ";
    std::string flags;
    for (const FlagSummary& flag : command.flags) {
      flags += fmt::format("--{} ", flag.name);
      if (flag.choices.empty()) continue;
      cases += fmt::format("    '{} --{} '*) words='{}' ;;\n", command.name, flag.name, fmt::join(flag.choices, " "));
    }
    cases += fmt::format("    '{} '*' -'*) words='{}' ;;\n", command.name, flags);
  }
  return fmt::format(R"sh(_fresco() {{
  local words=
  ((COMP_CWORD == 1)) && words='{}'
  ((COMP_CWORD > 1)) && case "${{COMP_WORDS[1]}} $3 $2" in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -o default -F _fresco fresco
)sh",
                     names, cases);
}

std::string zsh_completions(const std::vector<CommandSummary>& commands) {
  std::string names;
  std::string cases;
  for (const CommandSummary& command : commands) {
    names += " " + shell_word(command.name + ":" + command.help);
    cases += fmt::format("  {}) _arguments '*:file:_files'", command.name);
    for (const FlagSummary& flag : command.flags) {
      const std::string values = flag.choices.empty() ? "_files" : fmt::format("({})", fmt::join(flag.choices, " "));
      const std::string help = replace_all(replace_all(flag.help, "]", "\\]"), ":", "\\:");
      cases += " \\\n    " +
               shell_word(fmt::format("--{}[{}]{}", flag.name, help, flag.takes_value ? ":value:" + values : ""));
    }
    cases += " ;;\n";
  }
  return fmt::format(R"(#compdef fresco
local -a names=({} )
((CURRENT == 2)) && {{ _describe command names; return }}
shift words; ((CURRENT--))
case $words[1] in
{}esac
)",
                     names, cases);
}

std::string fish_completions(const std::vector<CommandSummary>& commands) {
  std::string script;
  for (const CommandSummary& command : commands) {
    script += fmt::format("complete -c fresco -f -n __fish_use_subcommand -a {} -d {}\n", command.name,
                          shell_word(command.help));
    for (const FlagSummary& flag : command.flags) {
      const std::string values =
          flag.choices.empty() ? " -r" : fmt::format(" -x -a '{}'", fmt::join(flag.choices, " "));
      script += fmt::format("complete -c fresco -n '__fish_seen_subcommand_from {}' -l {}{} -d {}\n", command.name,
                            flag.name, flag.takes_value ? values : "", shell_word(flag.help));
    }
  }
  return script;
}

}  // namespace fresco::cli
