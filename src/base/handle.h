#pragma once

#include <memory>
#include <type_traits>

namespace fresco {

template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};

/// Owns an object from a C library, and frees it with `Destroy`.
template <class Pointer, auto Destroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<Destroy>>;

}  // namespace fresco
