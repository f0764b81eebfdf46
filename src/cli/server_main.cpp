// `fresco-server ARGUMENTS` is `fresco serve ARGUMENTS`.
#include "cli/commands.h"

int main(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments != std::vector<std::string>{"--version"}) arguments.insert(arguments.begin(), "serve");
  return fresco::cli::run_program(arguments);
}
