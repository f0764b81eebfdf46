#include "hub/snapshot.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "hub/file_names.h"
#include "hub/hash.h"

namespace fresco::hub {
namespace {

constexpr int kMaxPages = 100;
constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 50U;

std::string hex_digits(const Field& field, std::size_t count) {
  std::string text = field.text();
  if (text.size() != count || text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    field.refuse(fmt::format("{} hexadecimal digits", count));
  }
  return text;
}

std::string hash_of(const Field& entry) {
  if (entry["lfs"].present()) return hex_digits(entry["lfs"]["oid"], kSha256Digits);
  return hex_digits(entry["oid"], kSha1Digits);
}

Field read_answer(const Client::Page& page, const ModelName& model) {
  return Field::parse(page.body, "the hub's answer for " + model.repository());
}

std::vector<RemoteFile> list_files(Client& client, const ModelName& model, const std::string& revision) {
  std::vector<RemoteFile> files;
  std::optional<std::string> path = fmt::format("/api/models/{}/tree/{}", model.repository(), revision);
  for (int pages = 0; path && pages < kMaxPages; ++pages) {
    const Client::Page page = client.get(*path, model.repository());
    for (const Field& entry : read_answer(page, model).items()) {
      const std::string name = entry["path"].text();
      if (name.find('/') != std::string::npos) entry["path"].refuse("only names within the model's own folder");
      if (entry["type"].text() != "file" || !is_plain_name(name)) continue;
      const auto bytes = static_cast<std::size_t>(entry["size"].integer64(0, kMaxFileBytes));
      files.push_back({name, bytes, hash_of(entry)});
    }
    path = page.next;
  }
  return files;
}

[[noreturn]] void refuse_quant(const ModelName& model, const FileNames& names) {
  const FileNames ggufs = gguf_models(model, names);
  const FileNames matches = match_quant(ggufs, model.quant);
  const bool is_split = std::ranges::any_of(names, [&](const std::string& name) {
    return is_gguf_part(name) && upper_case(name).find(model.quant + "-0") != std::string::npos;
  });
  if (matches.empty() && is_split && (ggufs.empty() || !model.quant.empty())) {
    fail(ErrorKind::checkpoint,
         "{} is split into several files, which fresco does not read; join them with llama-gguf-split --merge",
         model.text());
  }
  if (model.quant == kAdapterQuant) {
    fail(ErrorKind::checkpoint, "{} holds no LoRA adapter in PEFT's files, which are {}; check the name",
         model.repository(), fmt::join(adapter_files(), " and "));
  }
  if (ggufs.empty() && has_adapter(names)) {
    fail(ErrorKind::checkpoint, "{0} is a LoRA adapter; give it to `adapters`, or download it as {0}:{1}",
         model.repository(), kAdapterQuant);
  }
  if (ggufs.empty()) {
    fail(ErrorKind::checkpoint, "{} holds no {}GGUF model; check the name", model.repository(),
         model.quant.empty() ? "safetensors and no " : "");
  }
  std::vector<std::string> quants;
  for (const std::string& file : matches.empty() ? ggufs : matches) quants.push_back(usual_quant(ggufs, file));
  fail(ErrorKind::checkpoint, "{} names {}; after a colon, give one of {}", model.text(),
       matches.empty() ? "no file" : "several files", fmt::join(quants, ", "));
}

FileNames names_of(const std::vector<RemoteFile>& files) {
  FileNames names(files.size());
  std::ranges::transform(files, names.begin(), &RemoteFile::name);
  return names;
}

RemoteFile pick_gguf(const ModelName& model, const std::vector<RemoteFile>& files) {
  const FileNames names = names_of(files);
  const FileNames ggufs = gguf_models(model, names);
  const std::optional<std::string> chosen = choose_gguf(ggufs, model.quant);
  if (!chosen) refuse_quant(model, names);

  RemoteFile file = *std::ranges::find(files, *chosen, &RemoteFile::name);
  file.quant = shortest_quant(ggufs, *chosen);
  return file;
}

std::vector<RemoteFile> pick_safetensors(const ModelName& model, std::vector<RemoteFile> files) {
  std::erase_if(files, [](const RemoteFile& file) { return !is_shard(file.name) && !is_side_file(file.name); });
  std::ranges::stable_partition(files, [](const RemoteFile& file) { return file.name != "config.json"; });
  if (files.back().name != "config.json") {
    fail(ErrorKind::checkpoint, "{} has no config.json; check the name", model.text());
  }
  return files;
}

}  // namespace

std::size_t Snapshot::bytes() const {
  std::size_t total = 0;
  for (const RemoteFile& file : files) total += file.bytes;
  return total;
}

bool Snapshot::is_gguf() const { return hub::is_gguf(files.front().name); }

bool Snapshot::is_adapter() const { return is_adapter_file(files.front().name); }

std::string Snapshot::path_of(const RemoteFile& file) const {
  return fmt::format("/{}/resolve/{}/{}", model.repository(), revision, file.name);
}

Snapshot look_up(Client& client, const ModelName& model) {
  const Client::Page info =
      client.get(fmt::format("/api/models/{}/revision/main", model.repository()), model.repository());
  Snapshot snapshot{model, hex_digits(read_answer(info, model)["sha"], kSha1Digits)};
  snapshot.all_files = list_files(client, model, snapshot.revision);
  if (model.quant.empty() && std::ranges::any_of(snapshot.all_files, is_shard, &RemoteFile::name)) {
    snapshot.files = pick_safetensors(model, snapshot.all_files);
  } else if (model.quant == kAdapterQuant && has_adapter(names_of(snapshot.all_files))) {
    std::ranges::copy_if(snapshot.all_files, std::back_inserter(snapshot.files), is_adapter_file, &RemoteFile::name);
  } else {
    snapshot.files = {pick_gguf(model, snapshot.all_files)};
  }
  return snapshot;
}

}  // namespace fresco::hub
