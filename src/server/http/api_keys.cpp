#include "server/http/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

namespace moesaic {

ApiKeys::ApiKeys(std::span<const std::string> keys) {
  for (const std::string& key : keys) digests_.push_back(digest(key));
}

std::optional<std::size_t> ApiKeys::find(const HttpRequest& request) const {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view header = request.header("Authorization").value_or("");
  if (equal_ignoring_case(header.substr(0, kScheme.size()), kScheme)) {
    if (const auto found = find(header.substr(kScheme.size()))) return found;
  }
  const auto key = request.header("x-api-key");
  return key ? find(*key) : std::nullopt;
}

std::optional<std::size_t> ApiKeys::find(std::string_view key) const {
  const Digest offered = digest(key);
  std::optional<std::size_t> found;
  for (std::size_t index = 0; index < digests_.size(); ++index) {
    if (CRYPTO_memcmp(digests_[index].data(), offered.data(), offered.size()) == 0) found = index;
  }
  return found;
}

ApiKeys::Digest ApiKeys::digest(std::string_view key) {
  Digest result{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), result.data());
  return result;
}

}  // namespace moesaic
