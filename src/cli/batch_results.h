#pragma once

#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/handle.h"
#include "protocol/failure.h"

namespace fresco::cli {

/// Every result's id starts with this.
inline constexpr std::string_view kResultIdPrefix = "batch_req_";

/// Which line of a batch's input a result belongs to.
struct ResultKey {
  std::string id;
  int line = 0;
  std::optional<std::string> custom_id;  ///< Unset if the line has none that can be read.
};

/// The output of `fresco batch`, in OpenAI's format. It is also the record of what is done, so each result is flushed
/// as it comes. While this object lives, no other batch can open the file.
class BatchResults {
 public:
  /// Keeps the successes that the file has, and drops its failures and a last line that was cut short. If the file
  /// holds anything else, or a success that is not among `ids`, it throws a `UsageError` and changes nothing.
  BatchResults(std::filesystem::path path, const std::set<std::string>& ids);

  /// The `custom_id` of each success that was kept, by its id.
  [[nodiscard]] const std::map<std::string, std::string>& kept() const { return kept_; }

  void add_success(const ResultKey& key, std::string_view body);
  void add_failure(const ResultKey& key, const protocol::Failure& failure, protocol::Dialect dialect);

 private:
  using File = Handle<std::FILE*, std::fclose>;

  [[nodiscard]] File open_locked(const std::filesystem::path& path, const char* mode) const;
  /// Returns whether the line is a success, and then adds it to `kept_`.
  bool keep(std::string_view line, bool is_whole, int number, const std::set<std::string>& ids);
  void keep_only(const std::set<int>& lines);
  void add(const ResultKey& key, int status, std::string_view body, std::string_view error);
  void write(std::FILE* file, std::string_view text) const;
  [[noreturn]] void refuse_writing() const;

  std::filesystem::path path_;
  File file_;
  std::map<std::string, std::string> kept_;
};

}  // namespace fresco::cli
