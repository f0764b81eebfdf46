#include "hub/snapshot.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "hub/store.h"

namespace fresco::hub {
namespace {

constexpr int kMaxPages = 100;
constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 50U;

constexpr auto kSideFiles = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "hf_quant_config.json", "processor_config.json", "tokenizer.json",
     "tokenizer_config.json", "chat_template.jinja", "model.safetensors.index.json"});

std::string hex_digits(const Field& field, std::size_t count) {
  std::string text = field.text();
  if (text.size() != count || text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    field.refuse(fmt::format("{} hexadecimal digits", count));
  }
  return text;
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
      files.push_back({name, static_cast<std::size_t>(entry["size"].integer64(0, kMaxFileBytes)),
                       entry["lfs"].present() ? hex_digits(entry["lfs"]["oid"], 64) : hex_digits(entry["oid"], 40)});
    }
    path = page.next;
  }
  return files;
}

bool is_shard(const RemoteFile& file) { return file.name.starts_with("model") && file.name.ends_with(".safetensors"); }

void keep_gguf(const ModelName& model, std::vector<RemoteFile>& files) {
  std::vector<std::string> names;
  std::vector<std::string> quants;
  for (const RemoteFile& file : files) {
    names.push_back(file.name);
    if (const auto quant = quant_of(file.name)) quants.push_back(*quant);
  }
  if (quants.empty()) {
    fail(ErrorKind::checkpoint, "{} holds no {}GGUF file; check the name", model.repository(),
         model.quant.empty() ? "safetensors and no " : "");
  }
  const std::optional<std::string> chosen = choose_gguf(names, model.quant);
  if (!chosen)
    fail(ErrorKind::checkpoint, "{} names no file; after a colon, give one of {}", model.text(),
         fmt::join(quants, ", "));
  std::erase_if(files, [&](const RemoteFile& file) { return file.name != chosen; });
}

}  // namespace

std::size_t Snapshot::bytes() const {
  std::size_t total = 0;
  for (const RemoteFile& file : files) total += file.bytes;
  return total;
}

std::string Snapshot::path_of(const RemoteFile& file) const {
  return fmt::format("/{}/resolve/{}/{}", model.repository(), revision, file.name);
}

Snapshot look_up(Client& client, const ModelName& model) {
  const Client::Page info =
      client.get(fmt::format("/api/models/{}/revision/main", model.repository()), model.repository());
  Snapshot snapshot{model, hex_digits(read_answer(info, model)["sha"], 40)};
  std::vector<RemoteFile>& files = snapshot.files = list_files(client, model, snapshot.revision);
  if (!model.quant.empty() || std::ranges::none_of(files, is_shard)) {
    keep_gguf(model, files);
    return snapshot;
  }
  std::erase_if(
      files, [](const RemoteFile& file) { return !is_shard(file) && std::ranges::count(kSideFiles, file.name) == 0; });
  std::ranges::stable_partition(files, [](const RemoteFile& file) { return file.name != "config.json"; });
  if (files.back().name != "config.json")
    fail(ErrorKind::checkpoint, "{} has no config.json; check the name", model.text());
  return snapshot;
}

}  // namespace fresco::hub
