#include "hub/record.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/damage.h"
#include "hub/folder.h"
#include "hub/hash.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kStoreFormat = 2;
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

/// Whether the quant is the name of a GGUF tensor type, such as Q4_K_M, UD-IQ2_XXS, BF16 or MXFP4_MOE.
bool names_a_tensor_type(const std::string& quant) {
  static const std::regex type(R"((UD-)?([IT]?Q|B?F|(MX|NV)?FP)\d\w*)");
  return std::regex_match(quant, type);
}

/// Guesses which files were downloaded into a folder of the first format. Such a download took a safetensors snapshot,
/// a GGUF file by its quant, or a repository's only GGUF file.
Record infer_record(const fs::path& folder, const ModelName& model) {
  FileNames files = snapshot_files(folder);
  const bool shard_is_on_its_way = std::ranges::any_of(partial_files(folder), is_shard, &PartialFile::name);
  const bool is_snapshot = shard_is_on_its_way || std::ranges::any_of(files, is_shard);
  if (!is_snapshot) files.clear();

  const FileNames ggufs = gguf_models(model, names_in(folder));
  const bool is_only_model = !is_snapshot && ggufs.size() == 1;
  for (const std::string& file : ggufs) {
    if (is_only_model || names_a_tensor_type(GgufName::of(file).quant)) files.push_back(file);
  }

  Record record;
  for (const std::string& file : files) {
    if (is_plain_name(file) && is_plain_file(folder / file)) record[file] = RecordedFile::of(folder / file);
  }
  return record;
}

Record parse_record(const Field& root) {
  Record record;
  if (root["format"].integer(0, std::numeric_limits<int>::max()) != kStoreFormat) {
    root["format"].refuse(std::to_string(kStoreFormat));
  }
  for (const auto& [name, entry] : root["files"].members()) {
    if (!is_plain_name(name)) entry.refuse("only names within the model's own folder");
    record[name] = {.bytes = static_cast<std::uintmax_t>(entry["bytes"].integer64(0, kLargest)),
                    .modified_seconds = entry["modified"].integer64(-kLargest, kLargest),
                    .hash = entry["hash"].text(),
                    .quant = entry["quant"].text()};
  }
  return record;
}

std::string record_text(const Record& record) {
  auto files = nlohmann::json::object();
  for (const auto& [name, file] : record) {
    files[name] = {
        {"bytes", file.bytes}, {"modified", file.modified_seconds}, {"hash", file.hash}, {"quant", file.quant}};
  }
  return nlohmann::json{{"format", kStoreFormat}, {"files", files}}.dump(2) + "\n";
}

}  // namespace

RecordedFile RecordedFile::of(const fs::path& file) {
  std::error_code error;
  const auto modified = std::chrono::file_clock::to_sys(fs::last_write_time(file, error));
  return {.bytes = size_of(file),
          .modified_seconds = std::chrono::floor<std::chrono::seconds>(modified).time_since_epoch().count()};
}

bool RecordedFile::matches(const fs::path& file, const std::function<void()>& check_stop) const {
  const RecordedFile now = of(file);
  if (!is_plain_file(file) || now.bytes != bytes) return false;
  return now.modified_seconds == modified_seconds || has_content(file, bytes, hash, check_stop);
}

bool RecordedFile::was_cut(const fs::path& file) const {
  const std::uintmax_t size = size_of(file);
  if (!is_plain_file(file) || size >= bytes) return false;
  return size == 0 || (holds_weights(file.filename().string()) && is_damaged(file));
}

Record read_record(const fs::path& folder, const ModelName& model) {
  const fs::path file = folder / kRecordFile;
  if (!is_taken(file)) return is_taken(folder / kLockFile) ? infer_record(folder, model) : Record();
  if (size_of(file) == 0) return {};
  try {
    return parse_record(Field::read(file));
  } catch (const Error&) {
    fail(ErrorKind::checkpoint, "{} is damaged, or a later fresco wrote it; delete it, or use that fresco",
         file.string());
  }
}

void write_record(const fs::path& folder, const Record& record) {
  const fs::path file = folder / kRecordFile;
  const fs::path draft = file.string() + ".new";
  fs::remove(draft);
  remove_if_empty(folder / kPartialFolder);

  if (record.empty() && partial_files(folder).empty()) {
    // The lock file goes first, because without a record it would mark the first format.
    fs::remove(folder / kLockFile);
    fs::remove(file);
    remove_if_empty(folder);
    remove_if_empty(folder.parent_path());
    return;
  }
  const Descriptor output(draft);
  output.write_at(0, record_text(record));
  output.flush();
  fs::rename(draft, file);
}

}  // namespace fresco::hub
