#include "hub/download.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/mapped_file.h"
#include "checkpoint/damage.h"
#include "hub/folder.h"
#include "hub/hash.h"
#include "hub/record.h"
#include "hub/transfer.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

/// The record keeps modification times in whole seconds, which survive archiving. A new file is dated back by this
/// much, so that even an immediate edit gives it another time, on any file system.
constexpr std::chrono::seconds kBackdating{4};

Descriptor wait_for_lock(const Session& session, const fs::path& folder) {
  for (bool announced = false;; announced = true) {
    if (std::optional<Descriptor> lock = try_lock(folder)) return std::move(*lock);
    if (!announced) session.note("Waiting for another process that is downloading it");
    session.check_stop();
    std::this_thread::sleep_for(kPollTime);
  }
}

/// Whether `part` is a prefix of `whole`, so that deleting `part` loses nothing.
bool is_start_of(const fs::path& part, const fs::path& whole) try {
  if (!is_plain_file(part) || size_of(part) > size_of(whole)) return false;
  return size_of(part) == 0 || MappedFile(whole).bytes().starts_with(MappedFile(part).bytes());
} catch (const Error&) {
  return false;
}

fs::path free_name_beside(const fs::path& file) {
  fs::path name = file.string() + ".old";
  for (int number = 2; is_taken(name); ++number) name = fmt::format("{}.old{}", file.string(), number);
  return name;
}

[[noreturn]] void refuse_weights(const fs::path& file) {
  fail(ErrorKind::checkpoint,
       "{} is not of the hub's present revision, and may be your own work; move it away, and run the command again",
       file.string());
}

class Download {
 public:
  Download(Session& session, const Snapshot& snapshot, const fs::path& folder)
      : session_(session), snapshot_(snapshot), folder_(folder), record_(read_record(folder, snapshot.model)) {}

  void run() {
    std::vector<RemoteFile> wanted;
    try {
      refuse_hiding_weights();
      for (const RemoteFile& file : snapshot_.files) {
        if (must_fetch(file)) wanted.push_back(file);
      }
      clear_useless_pieces(wanted);
      transfer(session_, snapshot_, wanted, folder_);
    } catch (...) {
      // this removes the empty folder
      if (record_.empty() && partial_files(folder_).empty()) write_record(folder_, record_);
      throw;
    }
    publish(wanted);
  }

 private:
  [[nodiscard]] std::function<void()> stop_check() const {
    return [this] { session_.check_stop(); };
  }

  /// Whether fresco downloaded the file, and nobody has changed it since. A record without a hash cannot show that.
  [[nodiscard]] bool is_own(const std::string& name) const {
    const auto entry = record_.find(name);
    return entry != record_.end() && !entry->second.hash.empty() && entry->second.matches(folder_ / name, stop_check());
  }

  [[nodiscard]] bool is_in_snapshot(const std::string& name) const {
    return std::ranges::count(snapshot_.files, name, &RemoteFile::name) > 0;
  }

  /// A `model.safetensors` that is already there would be loaded instead of the snapshot's shards.
  void refuse_hiding_weights() const {
    const std::string name = "model.safetensors";
    const fs::path path = folder_ / name;
    if (!snapshot_.is_safetensors_model() || is_in_snapshot(name) || !is_taken(path)) return;
    if (is_own(name)) return;
    const bool was_cut = record_.contains(name) && record_.at(name).was_cut(path);
    if (!was_cut) refuse_weights(path);
  }

  bool must_fetch(const RemoteFile& file) {
    const fs::path path = folder_ / file.name;
    if (!is_taken(path)) return true;
    const auto entry = record_.find(file.name);
    const bool is_recorded = entry != record_.end();
    if (has_content(path, file.bytes, file.hash, stop_check())) {
      if (is_recorded) entry->second = record_of(file, path);
      return false;
    }
    if (is_own(file.name) || is_damaged(path)) return true;

    // The user has changed or added this file. Weights may stay only if they were made from this revision's file, since
    // the other shards belong with that one.
    const bool is_of_this_revision = is_recorded && entry->second.hash == file.hash;
    if (holds_weights(file.name) && !is_of_this_revision) refuse_weights(path);
    if (is_recorded && entry->second.hash.empty()) record_.erase(entry);  // the record's guess was wrong
    session_.note(changed_file_note(path));
    return false;
  }

  static RecordedFile record_of(const RemoteFile& file, const fs::path& path) {
    RecordedFile entry = RecordedFile::of(path);
    entry.hash = file.hash;
    entry.quant = file.quant;
    return entry;
  }

  /// Deletes partial files, except those that this download needs and those of another model that the revision still
  /// has.
  void clear_useless_pieces(const std::vector<RemoteFile>& wanted) const {
    for (const PartialFile& partial : partial_files(folder_)) {
      const auto is_among = [&](const std::vector<RemoteFile>& files) {
        return std::ranges::any_of(
            files, [&](const RemoteFile& file) { return file.name == partial.name && file.hash == partial.hash; });
      };
      const bool is_of_another_model = is_among(snapshot_.all_files) && !is_among(snapshot_.files);
      if (!is_among(wanted) && !is_of_another_model) fs::remove(partial.path);
    }
  }

  /// Moves the fetched files into place. The record is written first, so a crash at any point leaves a recorded file
  /// missing, and a mix of revisions never passes for a complete snapshot.
  void publish(const std::vector<RemoteFile>& fetched) {
    if (snapshot_.is_safetensors_model()) remove_outdated_files();
    for (const RemoteFile& file : fetched) {
      const fs::path incoming = partial_path(folder_, file.name, file.hash);
      make_room(file.name, incoming);
      std::error_code not_its_owner;
      fs::last_write_time(incoming, fs::file_time_type::clock::now() - kBackdating, not_its_owner);
      record_[file.name] = record_of(file, incoming);
    }
    write_record(folder_, record_);

    for (const RemoteFile& file : fetched) {
      const fs::path incoming = partial_path(folder_, file.name, file.hash);
      fs::rename(incoming, folder_ / file.name);
      fs::remove(incoming.string() + kMarksSuffix);
    }
    remove_if_empty(folder_ / kPartialFolder);
  }

  /// Deletes the files of an earlier safetensors snapshot that this one does not have, as when it has fewer shards.
  void remove_outdated_files() {
    std::erase_if(record_, [&](const auto& entry) {
      const auto& [name, file] = entry;
      if (!is_of_snapshot(name) || is_in_snapshot(name)) return false;
      if (is_own(name) || file.was_cut(folder_ / name)) fs::remove(folder_ / name);
      return !is_taken(folder_ / name);
    });
  }

  /// Frees a name for a fetched file. The user may have written to the old file during the download, so it is checked
  /// again.
  void make_room(const std::string& name, const fs::path& incoming) const {
    const fs::path path = folder_ / name;
    if (!is_taken(path)) return;
    if (is_own(name) || is_start_of(path, incoming)) {
      fs::remove(path);
      return;
    }
    const fs::path kept = free_name_beside(path);
    fs::rename(path, kept);
    session_.note(fmt::format("Replaced {}; what it held is now in {}", name, kept.string()));
  }

  Session& session_;
  const Snapshot& snapshot_;
  const fs::path& folder_;
  Record record_;
};

}  // namespace

fs::path download(Session& session, const Snapshot& snapshot, const fs::path& folder) {
  const Descriptor lock = wait_for_lock(session, folder);
  Download(session, snapshot, folder).run();
  return snapshot.is_gguf() ? folder / snapshot.files.front().name : folder;
}

std::string changed_file_note(const fs::path& file) {
  return fmt::format("Keeping {}, which is not the hub's file; delete it and download again to get that",
                     file.string());
}

}  // namespace fresco::hub
