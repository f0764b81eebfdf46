#include "hub/contents.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/damage.h"
#include "hub/hash.h"

namespace fresco::hub {

namespace fs = std::filesystem;

Contents::Contents(fs::path folder, const ModelName& model, Record record)
    : folder_(std::move(folder)), record_(std::move(record)), partial_files_(partial_files(folder_)) {
  const FileNames present = names_in(folder_);
  std::set<std::string> names(present.begin(), present.end());
  for (const PartialFile& partial : partial_files_) names.insert(partial.name);

  const FileNames ggufs = gguf_models(model, {names.begin(), names.end()});
  for (const std::string& file : ggufs) ggufs_.push_back(read_gguf(file, ggufs));
  adapter_ = read_adapter();
  snapshot_ = read_snapshot(ggufs);
}

Contents Contents::read(const fs::path& folder, const ModelName& model) {
  try {
    return {folder, model, read_record(folder, model)};
  } catch (const Error&) {
    return {folder, model, {}};
  }
}

bool Contents::is_in_place(const std::string& file) const {
  const fs::path path = folder_ / file;
  const auto entry = record_.find(file);
  return is_taken(path) && (entry == record_.end() || !entry->second.was_cut(path));
}

Variant Contents::read_gguf(const std::string& file, const FileNames& all) const {
  Variant variant{.quant = usual_quant(all, file), .path = folder_ / file, .files = {file}};
  const auto entry = record_.find(file);
  if (entry != record_.end() && entry->second.quant.size() > variant.quant.size()) variant.quant = entry->second.quant;
  for (const PartialFile& partial : partial_files_) {
    if (partial.name == file) variant.partial_files.push_back(partial);
  }
  variant.whole = size_of(variant.path) > 0 && is_in_place(file);
  return variant;
}

std::optional<Variant> Contents::read_adapter() const {
  Variant variant{.quant = std::string(kAdapterQuant), .path = folder_, .files = adapter_files()};
  std::ranges::copy_if(partial_files_, std::back_inserter(variant.partial_files), is_adapter_file, &PartialFile::name);
  const auto is_begun = [&](const std::string& file) { return is_taken(folder_ / file) || record_.contains(file); };
  if (variant.partial_files.empty() && std::ranges::none_of(variant.files, is_begun)) return {};
  const auto is_whole = [&](const std::string& file) { return size_of(folder_ / file) > 0 && is_in_place(file); };
  variant.whole = std::ranges::all_of(variant.files, is_whole);
  return variant;
}

std::optional<Variant> Contents::read_snapshot(const FileNames& ggufs) const {
  Variant variant{.path = folder_, .files = snapshot_files(folder_)};
  bool was_downloaded = false;
  for (const auto& [file, entry] : record_) {
    if (!is_of_snapshot(file)) continue;
    was_downloaded = true;
    if (std::ranges::count(variant.files, file) == 0) variant.files.push_back(file);
  }
  for (const PartialFile& partial : partial_files_) {
    if (std::ranges::count(ggufs, partial.name) == 0 && !is_adapter_file(partial.name))
      variant.partial_files.push_back(partial);
  }
  variant.whole = has_snapshot(folder_) &&
                  std::ranges::all_of(variant.files, [&](const std::string& file) { return is_in_place(file); });

  // A folder counts as a model's only if it has weights or a download, because the store's root may hold other things.
  const bool has_weights = variant.whole || std::ranges::any_of(variant.files, is_shard);
  const bool was_begun =
      !variant.partial_files.empty() || (ggufs.empty() && !adapter_ && is_taken(folder_ / kPartialFolder));
  if (!has_weights && !was_downloaded && !was_begun) return {};
  return variant;
}

std::optional<Variant> Contents::choose(const std::string& quant, bool only_whole) const {
  FileNames all;
  FileNames downloaded;
  for (const Variant& variant : ggufs_) {
    const std::string& file = variant.files.front();
    const auto entry = record_.find(file);
    const bool is_recorded = entry != record_.end();
    // The record has the shortest quant that selects this file in its repository. A shorter one means another file.
    const bool means_another = is_recorded && !quant.empty() && quant.size() < entry->second.quant.size();
    if (means_another || (only_whole && !variant.whole)) continue;
    all.push_back(file);
    if (is_recorded) downloaded.push_back(file);
  }
  // If the quant fits both a file of the user's and a downloaded one, it names the downloaded one.
  std::optional<std::string> file = choose_gguf(all, quant);
  if (!file) file = choose_gguf(downloaded, quant);
  if (!file) return {};
  return *std::ranges::find(ggufs_, folder_ / *file, &Variant::path);
}

std::optional<Variant> Contents::gguf(const std::string& quant) const { return choose(quant, false); }

std::optional<Variant> Contents::find_whole(const std::string& quant) const {
  if (quant == kAdapterQuant && adapter_) return adapter_->whole ? adapter_ : std::nullopt;
  if (quant.empty() && snapshot_) {
    if (snapshot_->whole) return snapshot_;
    // A GGUF file does not stand in for a snapshot that fresco has begun to download, or could repair.
    const auto is_recorded = [&](const std::string& file) { return record_.contains(file); };
    if (std::ranges::any_of(snapshot_->files, is_recorded)) return {};
    if (std::ranges::any_of(snapshot_->partial_files, is_shard, &PartialFile::name)) return {};
  }
  if (const std::optional<Variant> named = gguf(quant)) return named->whole ? named : std::nullopt;
  return choose(quant, true);
}

FileNames Contents::damaged_files(const Variant& variant) const {
  FileNames files = variant.files;
  std::erase_if(files, [&](const std::string& file) {
    const fs::path path = folder_ / file;
    if (!is_damaged(path)) return true;
    // If the file has the hub's hash, the hub's own copy is damaged, and fetching it again cannot help.
    const auto entry = record_.find(file);
    return entry != record_.end() && has_content(path, entry->second.bytes, entry->second.hash);
  });
  return files;
}

FileNames Contents::resized_files(const Variant& variant) const {
  FileNames files;
  for (const std::string& file : variant.files) {
    const auto entry = record_.find(file);
    if (entry != record_.end() && entry->second.bytes != size_of(folder_ / file)) files.push_back(file);
  }
  return files;
}

}  // namespace fresco::hub
