#include "hub/store.h"

#include <sys/file.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "base/error.h"
#include "base/host.h"
#include "base/json.h"
#include "base/text.h"
#include "hub/settings.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

/// In order. None if the folder cannot be read.
std::vector<std::string> names_in(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::uintmax_t size_of(const fs::path& file) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(file, error);
  return error ? 0 : bytes;
}

std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  for (const fs::path& each : {folder, folder / kPartialFolder}) {
    for (const std::string& name : names_in(each)) bytes += size_of(each / name);
  }
  return bytes;
}

/// Whether no file that loading needs is missing or empty.
bool has_snapshot(const fs::path& folder) try {
  std::set<std::string> needed{"config.json", "tokenizer.json"};
  if (const fs::path index = folder / "model.safetensors.index.json"; size_of(index) > 0) {
    for (const auto& [tensor, shard] : Field::read(index)["weight_map"].members()) needed.insert(shard.text());
  } else {
    needed.insert("model.safetensors");
  }
  return std::ranges::all_of(needed, [&](const std::string& file) { return size_of(folder / file) > 0; });
} catch (const Error&) {
  return false;
}

std::optional<fs::path> find_in(const fs::path& folder, const std::string& quant) {
  if (quant.empty() && has_snapshot(folder)) return folder;
  const std::optional<std::string> file = choose_gguf(names_in(folder), quant);
  return file && size_of(folder / *file) > 0 ? std::optional(folder / *file) : std::nullopt;
}

fs::path cache_root() { return environment_variable("HF_HUB_CACHE").value_or(hugging_face_home() / "hub"); }

fs::path mlxcel_root() {
  const fs::path cache = environment_variable("MLXCEL_CACHE_DIR").value_or(home_folder() / ".cache/mlxcel");
  return environment_variable("MLXCEL_MODELS_DIR").value_or(cache / "models");
}

/// The main branch's comes first.
std::vector<fs::path> cached_snapshots(const ModelName& model) {
  const fs::path repository = cache_root() / fmt::format("models--{}--{}", model.owner, model.name);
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
      if (const auto model = ModelName::parse(fmt::format("{}/{}", owner, name))) models.push_back(*model);
    }
  }
  return models;
}

/// Only a download or a model makes a folder one of the store's, in case its root holds other things.
void add_contents(const ModelName& model, const std::string& place, const fs::path& folder,
                  std::vector<StoredModel>& list) {
  for (const std::string& file : names_in(folder)) {
    if (const auto quant = quant_of(file)) {
      list.push_back({model.repository() + ":" + *quant, place, folder / file, size_of(folder / file), true});
    }
  }
  const bool whole = has_snapshot(folder);
  if (whole || size_of(folder / "model.safetensors") + size_of(folder / "model.safetensors.index.json") > 0 ||
      fs::exists(folder / kPartialFolder)) {
    list.push_back({model.repository(), place, folder, bytes_in(folder), whole});
  }
}

bool is_diffusion_gemma(const ModelName& model) {
  return replace_all(replace_all(lower_case(model.name), "-", ""), "_", "").find("diffusiongemma") != std::string::npos;
}

}  // namespace

Store::Store(const std::optional<fs::path>& root)
    : root_(root.value_or(environment_variable("FRESCO_MODELS_DIR").value_or(cache_home() / "fresco/models"))) {}

std::optional<fs::path> Store::find(const ModelName& model) const {
  std::vector<fs::path> folders = cached_snapshots(model);
  folders.insert(folders.begin(), fs::path("models") / model.name);
  folders.insert(folders.end(), {folder_of(model), mlxcel_root() / model.repository()});
  for (const fs::path& folder : folders) {
    if (auto found = find_in(folder, model.quant)) return found;
  }
  return {};
}

std::vector<StoredModel> Store::list() const {
  std::vector<StoredModel> list;
  for (const ModelName& model : models_under(root_)) add_contents(model, "fresco", folder_of(model), list);
  for (const std::string& entry : names_in(cache_root())) {
    const auto model = ModelName::parse(replace_all(replace_all(entry, "models--", ""), "--", "/"));
    if (!model || !is_diffusion_gemma(*model)) continue;
    for (const fs::path& folder : cached_snapshots(*model)) add_contents(*model, "Hugging Face", folder, list);
  }
  for (const ModelName& model : models_under(mlxcel_root())) {
    if (is_diffusion_gemma(model)) add_contents(model, "mlxcel", mlxcel_root() / model.repository(), list);
  }
  return list;
}

std::uintmax_t Store::remove(const ModelName& model) const {
  const fs::path folder = folder_of(model);
  std::vector<StoredModel> contents;
  add_contents(model, "", folder, contents);
  if (!model.quant.empty()) std::erase_if(contents, [&](const StoredModel& each) { return each.name != model.text(); });
  if (contents.empty()) {
    const auto elsewhere = find(model);
    fail(ErrorKind::checkpoint, "{} is not in the store {}; {}", model.text(), root_.string(),
         elsewhere ? fmt::format("it lies in {}, which fresco only reads", elsewhere->string()) : "see `fresco list`");
  }
  if (fs::is_symlink(folder) || fs::is_symlink(folder.parent_path())) {
    fail(ErrorKind::checkpoint, "{} is reached by a link that leads out of the store; remove it yourself",
         folder.string());
  }
  const std::optional<Descriptor> lock = lock_folder(folder, false);
  if (!lock) fail(ErrorKind::checkpoint, "{} is being downloaded; stop that first", model.text());
  const std::uintmax_t bytes = model.quant.empty() ? bytes_in(folder) : contents.front().bytes;
  fs::remove_all(model.quant.empty() ? folder : contents.front().path);
  return bytes;
}

std::optional<Descriptor> lock_folder(const fs::path& folder, bool wait) {
  Descriptor file(folder / ".lock");
  if (flock(file.number(), wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return {};
  return file;
}

std::optional<std::string> choose_gguf(const std::vector<std::string>& files, const std::string& quant) {
  std::vector<std::string> all;
  std::ranges::copy_if(files, std::back_inserter(all),
                       [](const std::string& file) { return quant_of(file).has_value(); });
  if (quant.empty() && all.size() == 1) return all.front();
  const auto chosen = std::ranges::find(all, std::optional<std::string>(quant.empty() ? "Q4_K_M" : quant), quant_of);
  return chosen != all.end() ? std::optional(*chosen) : std::nullopt;
}

}  // namespace fresco::hub
