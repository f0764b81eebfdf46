#pragma once

#include <variant>
#include <vector>

#include "protocol/protocol.h"

namespace fresco::protocol {

/// The base of the writers for protocols in which a response is a list of items. A stream opens each item, adds to it
/// and closes it.
class ItemWriter : public Writer {
 public:
  using Item = std::variant<Reasoning, Text, ToolCall>;

  std::string frames(int choice, const Event& event) final;
  [[nodiscard]] std::string body(std::span<const Reply> replies) const final;

 protected:
  // Each of these returns SSE frames. `piece` is the new content of the item.
  virtual std::string start(const Started& started) = 0;
  virtual std::string open(int index, const Item& piece) = 0;
  virtual std::string grow(int index, const Item& piece) = 0;
  virtual std::string close(int index, const Item& item) = 0;
  virtual std::string finish(std::span<const Item> items, const Finished& finished) = 0;

  [[nodiscard]] virtual std::string whole(std::span<const Item> items, const Finished& finished) const = 0;

 private:
  template <class Kind>
  std::string add(const Kind& piece);
  std::string close_last();

  std::vector<Item> items_;
  bool last_is_open_ = false;
};

}  // namespace fresco::protocol
