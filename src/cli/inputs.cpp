#include "cli/inputs.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/handle.h"
#include "base/text.h"

namespace fresco::cli {
namespace {

struct FileKind {
  const char* name;
  std::size_t max_bytes;
};

constexpr FileKind kText{"text", 16U << 20U};
constexpr FileKind kImage{"PNG, JPEG, WebP or GIF", 512U << 20U};
constexpr FileKind kConversation{"JSON", 1U << 30U};
constexpr FileKind kBatch{"JSONL", 2048U << 20U};
constexpr std::string_view kByteOrderMark = "\uFEFF";

/// Reads a file or a pipe to its end, and fails once it passes the size limit.
std::string read_bytes(std::FILE* file, const std::string& name, const FileKind& kind) {
  std::string bytes;
  std::array<char, 1U << 16U> piece{};
  while (file == nullptr || std::feof(file) == 0) {
    if (file != nullptr) bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
    if (file == nullptr || std::ferror(file) != 0) {
      throw std::runtime_error(
          fmt::format("cannot read {}: {}; name a {} file", name, std::system_category().message(errno), kind.name));
    }
    if (bytes.size() > kind.max_bytes) {
      fail(ErrorKind::too_long, "{} has more than {} MiB; give a smaller {} file", name, kind.max_bytes >> 20U,
           kind.name);
    }
  }
  return bytes;
}

std::string read_file(const std::filesystem::path& path, const FileKind& kind) {
  return read_bytes(Handle<std::FILE*, std::fclose>(std::fopen(path.c_str(), "rb")).get(), path, kind);
}

// Without its byte-order mark, UTF-16 can pass for UTF-8 that is half zeros.
void refuse_utf16(std::string_view text, const std::string& name) {
  const std::string_view start = text.substr(0, 2);
  if (start == "\xFF\xFE" || start == "\xFE\xFF" || start.find('\0') != std::string_view::npos)
    fail(ErrorKind::invalid, "{} starts as UTF-16 does; convert it to UTF-8", name);
}

std::string read_standard_input() { return as_text(read_bytes(stdin, "standard input", kText), "standard input"); }

std::string read_source(const GenerateCommand& command) {
  if (!command.prompt && !command.prompt_file) return isatty(STDIN_FILENO) == 1 ? "" : read_standard_input();
  std::string instruction = command.prompt.value_or("");
  require_utf8(instruction, "--prompt");
  if (!command.prompt_file) return instruction;
  const std::string file = *command.prompt_file == "-" ? read_standard_input() : read_text_file(*command.prompt_file);
  return instruction.empty() || file.empty() ? instruction + file : instruction + "\n\n" + file;
}

}  // namespace

std::string as_text(std::string text, const std::string& name) {
  refuse_utf16(text, name);
  require_utf8(text, name);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return replace_all(text, "\r\n", "\n");
}

std::string read_text_file(const std::filesystem::path& path) { return as_text(read_file(path, kText), path); }

std::string read_conversation_file(const std::filesystem::path& path) {
  return as_text(read_file(path, kConversation), path);
}

std::string read_batch_file(const std::filesystem::path& path) {
  std::string text = read_file(path, kBatch);
  refuse_utf16(text, path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

Image read_image_file(const std::filesystem::path& path) { return {read_file(path, kImage), path}; }

std::string read_prompt(const GenerateCommand& command) {
  std::string prompt = read_source(command);
  if (prompt.empty()) throw UsageError("there is no prompt; give -p TEXT or -f FILE, or pipe it in");
  return prompt;
}

}  // namespace fresco::cli
