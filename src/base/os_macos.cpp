#include "base/os.h"

#ifdef __APPLE__
#include <fcntl.h>
#include <mach-o/dyld.h>
#include <mach/mach.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <clocale>
#include <cstdint>
#include <string>

namespace fresco::os {
namespace {

/// The outcome of a call that returns -1 and sets `errno` if it fails.
std::error_code outcome_of(int result) { return {result == -1 ? errno : 0, std::system_category()}; }

}  // namespace

std::size_t available_ram_bytes() {
  static const host_t host = mach_host_self();  // each call would take another reference to the port
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != KERN_SUCCESS)
    return SIZE_MAX;
  // External pages are the page cache. Speculative ones were read ahead, and count both as those and as free.
  const std::size_t unused = pages.free_count - std::min(pages.free_count, pages.speculative_count);
  return (unused + pages.external_page_count + pages.purgeable_count) * getpagesize();
}

std::size_t container_room_bytes() { return SIZE_MAX; }

std::size_t mapped_bytes() {
  mach_task_basic_info_data_t task{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&task), &count);
  return task.virtual_size;
}

std::size_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;  // Linux gives KiB here
}

// The allocator has a heap for each core, and not for each thread.
void limit_allocator_arenas(int /*arenas*/) {}

void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // The hard limit is usually infinite, which the soft one may not be.
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, OPEN_MAX));
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::error_code reserve_file(int descriptor, std::size_t bytes) {
  struct stat file{};
  if (const std::error_code error = outcome_of(fstat(descriptor, &file))) return error;
  const auto size = static_cast<off_t>(bytes);
  if (size <= file.st_size) return {};
  // This takes space past the file's end, and leaves its size as it is.
  fstore_t request{.fst_flags = F_ALLOCATEALL, .fst_posmode = F_PEOFPOSMODE, .fst_length = size - file.st_size};
  const std::error_code error = outcome_of(fcntl(descriptor, F_PREALLOCATE, &request));
  if (error && error.value() != ENOTSUP) return error;
  return outcome_of(ftruncate(descriptor, size));
}

// `fsync` leaves the data in the drive's cache. But it is all that some network file systems have.
std::error_code flush_file(int descriptor) {
  const std::error_code error = outcome_of(fcntl(descriptor, F_FULLFSYNC));
  return error && error.value() != EIO ? outcome_of(fsync(descriptor)) : error;
}

// This also counts what is sent but not yet acknowledged.
int unsent_bytes(int socket) {
  int bytes = 0;
  socklen_t size = sizeof bytes;
  getsockopt(socket, SOL_SOCKET, SO_NWRITE, &bytes, &size);
  return bytes;
}

std::filesystem::path program_path() {
  std::uint32_t size = 0;
  _NSGetExecutablePath(nullptr, &size);
  std::string path(size, '\0');
  _NSGetExecutablePath(path.data(), &size);
  return std::filesystem::canonical(path.c_str());
}

void use_utf8() { std::setlocale(LC_CTYPE, "UTF-8"); }

bool has_neon_dot_products() {
#ifdef __aarch64__
  return true;  // every Mac since the M1
#else
  return false;
#endif
}

}  // namespace fresco::os
#endif
