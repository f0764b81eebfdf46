#pragma once

namespace fresco {

/// Joins lambdas into one visitor for `std::visit`.
template <class... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

}  // namespace fresco
