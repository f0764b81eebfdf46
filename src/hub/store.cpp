#include "hub/store.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "hub/contents.h"
#include "hub/settings.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

fs::path folder_in_current(const ModelName& model) { return fs::path("models") / model.name; }

fs::path mlxcel_root() {
  const fs::path cache = environment_variable("MLXCEL_CACHE_DIR").value_or(home_folder() / ".cache/mlxcel");
  return environment_variable("MLXCEL_MODELS_DIR").value_or(cache / "models");
}

/// The model's snapshots in the Hugging Face cache. That of the main branch comes first.
std::vector<fs::path> cached_snapshots(const ModelName& model) {
  const fs::path repository = hugging_face_cache() / fmt::format("models--{}--{}", model.owner, model.name);
  std::string main;
  std::ifstream(repository / "refs/main") >> main;
  std::vector<fs::path> folders;
  for (const std::string& revision : names_in(repository / "snapshots")) {
    folders.insert(revision == main ? folders.begin() : folders.end(), repository / "snapshots" / revision);
  }
  return folders;
}

std::vector<ModelName> models_under(const fs::path& root) {
  std::vector<ModelName> models;
  for (const std::string& owner : names_in(root)) {
    for (const std::string& name : names_in(root / owner)) {
      const auto model = ModelName::parse(fmt::format("{}/{}", owner, name));
      if (model && model->quant.empty()) models.push_back(*model);
    }
  }
  return models;
}

bool is_diffusion_gemma(const ModelName& model) {
  return replace_all(replace_all(lower_case(model.name), "-", ""), "_", "").find("diffusiongemma") != std::string::npos;
}

void add_to_list(const ModelName& model, const std::string& place, const fs::path& folder,
                 std::vector<StoredModel>& list) {
  const auto add = [&](const Variant& variant) {
    const ModelName name{model.owner, model.name, variant.quant};
    StoredModel& entry = list.emplace_back(StoredModel{.name = name.text(), .place = place, .whole = variant.whole});
    for (const std::string& file : variant.files) entry.bytes += size_of(folder / file);
    for (const PartialFile& partial : variant.partial_files) entry.bytes += size_of(partial.path);
  };
  const Contents contents = Contents::read(folder, model);
  std::ranges::for_each(contents.ggufs(), add);
  if (const std::optional<Variant>& snapshot = contents.snapshot()) add(*snapshot);
  if (const std::optional<Variant>& adapter = contents.adapter()) add(*adapter);
}

struct Copy {
  Contents contents;
  Variant variant;
};

/// The first complete copy that is not damaged, or else the first complete one. A lone copy is not checked, because
/// loading will check it.
std::optional<Copy> best_copy(const std::vector<fs::path>& folders, const ModelName& model) {
  std::vector<Copy> copies;
  for (const fs::path& folder : folders) {
    const Contents contents = Contents::read(folder, model);
    if (const auto variant = contents.find_whole(model.quant)) copies.push_back({contents, *variant});
  }
  if (copies.empty()) return {};
  if (copies.size() == 1) return copies.front();
  const auto is_sound = [](const Copy& copy) { return copy.contents.damaged_files(copy.variant).empty(); };
  const auto sound = std::ranges::find_if(copies, is_sound);
  return sound != copies.end() ? *sound : copies.front();
}

/// An inferred record only guesses which GGUF files were downloaded. If they are of two different models, they cannot
/// all come from one repository, so the guess is wrong and nothing is deleted.
void refuse_unlike_guesses(const Contents& contents) {
  std::set<std::string> bases;
  std::vector<std::string> quants;
  for (const Variant& variant : contents.ggufs()) {
    const auto entry = contents.record().find(variant.files.front());
    if (entry == contents.record().end() || !entry->second.hash.empty()) continue;
    bases.insert(GgufName::of(entry->first).base);
    quants.push_back(variant.quant);
  }
  if (bases.size() < 2) return;
  fail(ErrorKind::checkpoint,
       "{} holds GGUF files of several models, and no record says which fresco downloaded; after a colon, give one of "
       "{}",
       contents.folder().string(), fmt::join(quants, ", "));
}

std::vector<Variant> variants_to_remove(const Contents& contents, const ModelName& model) {
  const bool has_no_model = !contents.snapshot() && contents.ggufs().empty();
  const bool means_adapter = model.quant == kAdapterQuant || (model.quant.empty() && has_no_model);
  if (const std::optional<Variant>& adapter = contents.adapter(); adapter && means_adapter) return {*adapter};
  const std::optional<Variant> named = model.quant.empty() ? contents.snapshot() : contents.gguf(model.quant);
  if (named) return {*named};
  if (!model.quant.empty()) return {};
  refuse_unlike_guesses(contents);
  return contents.ggufs();
}

/// Deletes the variant's partial files, and the downloaded files that are unchanged. Returns how many bytes they had.
std::uintmax_t remove_downloaded(const fs::path& folder, const Variant& variant, Record& record) {
  std::uintmax_t bytes = 0;
  const auto remove = [&](const fs::path& file) {
    bytes += size_of(file);
    if (std::error_code error; !fs::remove(file, error) && error) {
      fail(ErrorKind::checkpoint, "cannot remove {}: {}; check the folder's permissions", file.string(),
           error.message());
    }
  };
  for (const PartialFile& partial : variant.partial_files) remove(partial.path);
  for (const std::string& name : variant.files) {
    const auto entry = record.find(name);
    if (entry == record.end()) continue;
    const fs::path file = folder / name;
    if (entry->second.matches(file) || entry->second.was_cut(file)) remove(file);
    record.erase(entry);  // a changed file is the user's from now on
  }
  return bytes;
}

FileNames visible_contents(const fs::path& folder) {
  FileNames names = names_in(folder);
  std::erase_if(names, [](const auto& name) { return name == kLockFile || name == kRecordFile; });
  for (std::string& name : names) {
    if (std::error_code error; fs::is_directory(folder / name, error)) name += '/';
  }
  return names;
}

}  // namespace

Store::Store(const std::optional<fs::path>& root)
    : root_(root.value_or(environment_variable("FRESCO_MODELS_DIR").value_or(cache_home() / "fresco/models"))) {}

std::vector<fs::path> Store::places_of(const ModelName& model) const {
  std::vector<fs::path> folders = cached_snapshots(model);
  if (model.is_bare) folders.insert(folders.begin(), folder_in_current(model));
  folders.push_back(folder_of(model));
  folders.push_back(mlxcel_root() / model.repository());
  return folders;
}

std::optional<fs::path> Store::find(const ModelName& model) const {
  const std::optional<Copy> copy = best_copy(places_of(model), model);
  return copy ? std::optional(copy->variant.path) : std::nullopt;
}

std::optional<CheckedModel> Store::check(const ModelName& model) const {
  const std::optional<Copy> copy = best_copy(places_of(model), model);
  if (!copy) return {};
  const auto& [contents, variant] = *copy;
  CheckedModel checked{.path = variant.path};
  for (const std::string& file : contents.damaged_files(variant)) checked.damaged.push_back(contents.folder() / file);
  for (const std::string& file : contents.resized_files(variant)) {
    const fs::path path = contents.folder() / file;
    if (std::ranges::count(checked.damaged, path) == 0) checked.changed.push_back(path);
  }
  return checked;
}

void Store::clear_pieces(const ModelName& model) const try {
  const fs::path folder = folder_of(model);
  if (!is_taken(folder / kLockFile) || partial_files(folder).empty()) return;
  const std::optional<Descriptor> lock = try_lock(folder);
  const std::optional<Variant> variant = Contents::read(folder, model).find_whole(model.quant);
  if (!lock || !variant) return;
  std::error_code read_only;
  for (const PartialFile& partial : variant->partial_files) fs::remove(partial.path, read_only);
  remove_if_empty(folder / kPartialFolder);
} catch (const Error&) {
  return;  // the lock file cannot be opened, as the store is another user's
}

std::vector<StoredModel> Store::list() const {
  std::vector<StoredModel> list;
  for (const ModelName& model : models_under(root_)) add_to_list(model, "fresco", folder_of(model), list);
  for (const std::string& entry : names_in(hugging_face_cache())) {
    const auto model = ModelName::parse(replace_all(replace_all(entry, "models--", ""), "--", "/"));
    if (!model || !is_diffusion_gemma(*model)) continue;
    for (const fs::path& folder : cached_snapshots(*model)) add_to_list(*model, "Hugging Face", folder, list);
  }
  for (const ModelName& model : models_under(mlxcel_root())) {
    if (is_diffusion_gemma(model)) add_to_list(model, "mlxcel", mlxcel_root() / model.repository(), list);
  }
  return list;
}

Removal Store::remove(const ModelName& model) const {
  const fs::path folder = folder_of(model);
  if (fs::is_symlink(folder) || fs::is_symlink(folder.parent_path())) {
    fail(ErrorKind::checkpoint, "{} is reached by a link that leads out of the store; remove it yourself",
         folder.string());
  }
  // Locking writes to the folder, so one that fresco never wrote to is refused first.
  if (!is_taken(folder / kLockFile) && !is_taken(folder / kRecordFile)) {
    refuse_removal(model, !variants_to_remove(Contents(folder, model, {}), model).empty());
  }
  const std::optional<Descriptor> lock = try_lock(folder);
  if (!lock) fail(ErrorKind::checkpoint, "{} is being downloaded; stop that first", model.repository());

  Record record = read_record(folder, model);
  const std::vector<Variant> variants = variants_to_remove(Contents(folder, model, record), model);
  const auto was_downloaded = [&](const Variant& variant) {
    const auto is_recorded = [&](const std::string& file) { return record.contains(file); };
    return variant.files.empty() || !variant.partial_files.empty() || std::ranges::any_of(variant.files, is_recorded);
  };
  if (std::ranges::none_of(variants, was_downloaded)) refuse_removal(model, !variants.empty());

  Removal removal;
  for (const Variant& variant : variants) removal.bytes += remove_downloaded(folder, variant, record);
  std::erase_if(record, [&](const auto& entry) { return is_gguf(entry.first) && !is_taken(folder / entry.first); });
  write_record(folder, record);
  removal.left = visible_contents(folder);
  return removal;
}

void Store::refuse_removal(const ModelName& model, bool is_here) const {
  if (is_here) {
    fail(ErrorKind::checkpoint, "fresco did not download {} into {}, and so does not delete it; remove it yourself",
         model.text(), folder_of(model).string());
  }
  const std::optional<fs::path> elsewhere = find(model);
  fail(ErrorKind::checkpoint, "{} is not in the store {}; {}", model.text(), root_.string(),
       elsewhere ? fmt::format("it lies in {}, which fresco only reads", elsewhere->string()) : "see `fresco list`");
}

std::optional<fs::path> find_in_current_folder(const ModelName& model) {
  const std::optional<Copy> copy = best_copy({folder_in_current(model)}, model);
  return copy ? std::optional(copy->variant.path) : std::nullopt;
}

}  // namespace fresco::hub
