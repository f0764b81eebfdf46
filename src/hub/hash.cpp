#include "hub/hash.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <fstream>

#include "base/handle.h"

namespace fresco::hub {
namespace {

constexpr std::size_t kBufferBytes = 1U << 20U;

}  // namespace

bool has_content(const std::filesystem::path& file, std::uintmax_t bytes, const std::string& hash,
                 const std::function<void()>& check_stop) {
  if (std::error_code error; hash.empty() || std::filesystem::file_size(file, error) != bytes) return false;

  const bool is_blob = hash.size() == kSha1Digits;
  const Handle<EVP_MD_CTX*, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  EVP_DigestInit(context.get(), is_blob ? EVP_sha1() : EVP_sha256());
  if (is_blob) {
    const std::string header = fmt::format("blob {}", bytes) + '\0';
    EVP_DigestUpdate(context.get(), header.data(), header.size());
  }
  std::ifstream in(file, std::ios::binary);
  std::string buffer(kBufferBytes, '\0');
  while (in.read(buffer.data(), std::ssize(buffer)).gcount() > 0) {
    EVP_DigestUpdate(context.get(), buffer.data(), in.gcount());
    check_stop();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, "")) == hash;
}

}  // namespace fresco::hub
