// All that Linux and macOS do in different ways. os_linux.cpp and os_macos.cpp each implement it, and the rest of the
// project keeps to POSIX.
#pragma once

#include <cstddef>
#include <filesystem>
#include <system_error>

namespace fresco::os {

/// The RAM that the machine could hand out without swapping. It includes the page cache.
std::size_t available_ram_bytes();

/// What the limits of this process's container leave, or `SIZE_MAX` if there are none.
std::size_t container_room_bytes();

/// The address space that this process has taken.
std::size_t mapped_bytes();

/// The most RAM that this process has held.
std::size_t peak_resident_bytes();

/// Keeps the allocator to this many heaps, if it would otherwise give each thread its own.
void limit_allocator_arenas(int arenas);

/// Raises the limit on open files as far as it can go.
void allow_all_descriptors();

/// Gives a file at least this size, and takes the disk space for it now.
std::error_code reserve_file(int descriptor, std::size_t bytes);

/// Waits until what was written to a file or folder would survive a loss of power.
std::error_code flush_file(int descriptor);

/// How many of the bytes that were written to a TCP socket have yet to go out.
int unsent_bytes(int socket);

/// The running program, with all links resolved.
std::filesystem::path program_path();

/// Makes the C library take text as UTF-8, whatever the user's locale.
void use_utf8();

/// Whether the processor has NEON's int8 dot products.
bool has_neon_dot_products();

}  // namespace fresco::os
