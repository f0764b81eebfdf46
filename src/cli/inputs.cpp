#include "cli/inputs.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "cli/terminal.h"

namespace fresco::cli {
namespace {

constexpr std::size_t kMaxPromptBytes = 16U << 20U;
constexpr std::string_view kByteOrderMark = "\uFEFF";

[[noreturn]] void cannot_read(const std::string& name) {
  throw std::runtime_error(
      fmt::format("cannot read {}: {}; name a readable text file", name, std::system_category().message(errno)));
}

/// The text as its author sees it: without a byte-order mark or Windows' carriage returns.
std::string read_text(std::FILE* file, const std::string& name) {
  std::string text;
  std::array<char, 1U << 16U> piece{};
  while (std::feof(file) == 0) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
    if (std::ferror(file) != 0) cannot_read(name);
    if (text.size() > kMaxPromptBytes) {
      fail(ErrorKind::too_long, "{} has more than {} MiB; shorten it", name, kMaxPromptBytes >> 20U);
    }
  }
  require_utf8(text, name);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return replace_all(text, "\r\n", "\n");
}

std::string read_source(const GenerateCommand& command) {
  if (command.prompt) {
    require_utf8(*command.prompt, "--prompt");
    return *command.prompt;
  }
  if (command.prompt_file && *command.prompt_file != "-") return read_text_file(*command.prompt_file);
  if (!command.prompt_file && isatty(STDIN_FILENO) == 1) return {};
  return read_text(stdin, "standard input");
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) cannot_read(path);
  return read_text(file.get(), path);
}

std::filesystem::path choose_model(const std::optional<std::filesystem::path>& named) {
  if (named) return *named;
  write_note(
      "Using the demo model, a toy that knows a few answers. For the real one, download "
      "google/diffusiongemma-26B-A4B-it and pass -m FOLDER.\n");
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / FRESCO_DEMO_MODEL;
}

std::string read_prompt(const GenerateCommand& command) {
  std::string prompt = read_source(command);
  if (prompt.empty()) throw UsageError("there is no prompt; give -p TEXT or -f FILE, or pipe it in");
  return prompt;
}

}  // namespace fresco::cli
