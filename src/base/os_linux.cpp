#include "base/os.h"

#ifdef __linux__
#include <fcntl.h>
#include <linux/sockios.h>
#include <malloc.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>

#include "base/procfs.h"

namespace fresco::os {

std::size_t available_ram_bytes() { return procfs::available_ram_bytes("/"); }

std::size_t container_room_bytes() { return procfs::room_in_cgroups("/"); }

std::size_t mapped_bytes() { return procfs::mapped_pages("/") * getpagesize(); }

std::size_t peak_resident_bytes() {
  constexpr std::size_t kKibibyte = 1024;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * kKibibyte;
}

void limit_allocator_arenas(int arenas) { mallopt(M_ARENA_MAX, arenas); }

void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::error_code reserve_file(int descriptor, std::size_t bytes) {
  return {bytes > 0 ? posix_fallocate(descriptor, 0, static_cast<off_t>(bytes)) : 0, std::system_category()};
}

std::error_code flush_file(int descriptor) { return {fsync(descriptor) == 0 ? 0 : errno, std::system_category()}; }

int unsent_bytes(int socket) {
  int bytes = 0;
  ioctl(socket, SIOCOUTQNSD, &bytes);
  return bytes;
}

std::filesystem::path program_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

void use_utf8() { std::setlocale(LC_CTYPE, "C.UTF-8"); }

bool has_neon_dot_products() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace fresco::os
#endif
