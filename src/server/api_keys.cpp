#include "server/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

namespace moesaic {

ApiKeys::ApiKeys(std::span<const std::string> keys) {
  for (const std::string& key : keys) digests_.push_back(digest(key));
}

bool ApiKeys::admit(const HttpRequest& request) const {
  if (digests_.empty() || request.method == "OPTIONS" || !request.path.starts_with("/v1")) return true;

  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view header = request.header("Authorization").value_or("");
  if (!equal_ignoring_case(header.substr(0, kScheme.size()), kScheme)) return false;

  const Digest offered = digest(header.substr(kScheme.size()));
  bool known = false;
  for (const Digest& key : digests_) known |= CRYPTO_memcmp(key.data(), offered.data(), key.size()) == 0;
  return known;
}

ApiKeys::Digest ApiKeys::digest(std::string_view key) {
  Digest result{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), result.data());
  return result;
}

}  // namespace moesaic
