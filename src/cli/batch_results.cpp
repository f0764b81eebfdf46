#include "cli/batch_results.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/json.h"
#include "base/text.h"
#include "cli/commands.h"

namespace fresco::cli {

namespace fs = std::filesystem;
using nlohmann::json;

BatchResults::BatchResults(fs::path path, const std::set<std::string>& ids)
    : path_(std::move(path)), file_(open_locked(path_, "ae")) {
  if (!fs::is_regular_file(path_)) return;  // a pipe or a terminal has nothing to resume
  std::ifstream before(path_);
  if (!before) refuse_writing();
  std::set<int> lines;
  bool is_clean = true;
  int number = 0;
  for (std::string line; std::getline(before, line);) {
    number += 1;
    const bool is_kept = keep(line, !before.eof(), number, ids);
    if (is_kept) lines.insert(number);
    is_clean = is_clean && is_kept && !before.eof();
  }
  if (!is_clean) keep_only(lines);
}

void BatchResults::add_success(const ResultKey& key, std::string_view body) { add(key, 200, body, "null"); }

void BatchResults::add_failure(const ResultKey& key, const protocol::Failure& failure, protocol::Dialect dialect) {
  const char* usual_code = failure.status() < 500 ? "invalid_request" : "server_error";
  const json error{
      {"code", failure.code().empty() ? usual_code : failure.code()}, {"message", failure.what()}, {"line", key.line}};
  add(key, failure.status(), failure.body(dialect), to_json_text(error));
}

BatchResults::File BatchResults::open_locked(const fs::path& path, const char* mode) const {
  File file(std::fopen(path.c_str(), mode));
  if (!file) refuse_writing();
  if (fs::is_regular_file(path) && flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw UsageError(fmt::format("another batch is writing {}; wait for it, or name another file", path_.string()));
  return file;
}

bool BatchResults::keep(std::string_view line, bool is_whole, int number, const std::set<std::string>& ids) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return false;
  json result = json::parse(line, nullptr, /*allow_exceptions=*/false);
  const std::string opening = fmt::format(R"({{"id":"{})", kResultIdPrefix);
  const bool was_cut = !is_whole && (line.starts_with(opening) || opening.starts_with(line));
  if (result.is_discarded() && was_cut) return false;

  const std::string id = result.is_object() && result["id"].is_string() ? result["id"].get<std::string>() : "";
  if (!id.starts_with(kResultIdPrefix)) {
    throw UsageError(
        fmt::format("line {} of {} is not the result of a batch; give --output another file", number, path_.string()));
  }
  if (!result["error"].is_null()) return false;
  if (!ids.contains(id) || !result["custom_id"].is_string()) {
    throw UsageError(
        fmt::format("line {} of {} answers another request or comes from another model; delete it, or give --output "
                    "another file",
                    number, path_.string()));
  }
  kept_.emplace(id, result["custom_id"].get<std::string>());
  return true;
}

// The copy replaces the file only once it is whole and on the disk, so a crash loses no result.
void BatchResults::keep_only(const std::set<int>& lines) {
  const fs::path target = fs::canonical(path_);
  const fs::path temporary = fmt::format("{}.{}.partial", target.string(), getpid());
  File copy = open_locked(temporary, "axe");
  try {
    fs::permissions(temporary, fs::status(target).permissions());
    std::ifstream before(target);
    int number = 0;
    for (std::string line; std::getline(before, line);) {
      if (lines.contains(++number)) write(copy.get(), line + "\n");
    }
    if (!before.eof() || fsync(fileno(copy.get())) != 0) refuse_writing();
    fs::rename(temporary, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove(temporary, ignored);
    throw;
  }
  file_ = std::move(copy);
}

void BatchResults::add(const ResultKey& key, int status, std::string_view body, std::string_view error) {
  const std::string custom_id = to_json_text(key.custom_id ? json(*key.custom_id) : json());
  write(file_.get(), fmt::format(R"({{"id":"{0}","custom_id":{1},)"
                                 R"("response":{{"status_code":{2},"request_id":"{0}","body":{3}}},"error":{4}}})"
                                 "\n",
                                 key.id, custom_id, status, body, error));
}

void BatchResults::write(std::FILE* file, std::string_view text) const {
  if (std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0) refuse_writing();
}

void BatchResults::refuse_writing() const {
  throw std::runtime_error(fmt::format("cannot write {}: {}; check the folder's space and permissions", path_.string(),
                                       std::system_category().message(errno)));
}

}  // namespace fresco::cli
