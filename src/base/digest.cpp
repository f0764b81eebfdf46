#include "base/digest.h"

#include <openssl/evp.h>

#include <stdexcept>

#include "base/handle.h"

namespace fresco {

Digest sha256(std::initializer_list<std::span<const std::byte>> parts) {
  // With `EVP_sha256`, each call would look the algorithm up again, in a table that the first call is still filling.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  const Handle<EVP_MD_CTX*, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  if (!context || EVP_DigestInit(context.get(), algorithm) != 1) throw std::runtime_error("OpenSSL has no SHA-256");
  for (const auto part : parts) EVP_DigestUpdate(context.get(), part.data(), part.size());
  Digest digest{};
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return digest;
}

}  // namespace fresco
