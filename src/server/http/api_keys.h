#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/http/http.h"

namespace moesaic {

// The keys that a request may bear in its Authorization or x-api-key header.
class ApiKeys {
 public:
  explicit ApiKeys(std::span<const std::string> keys);

  bool empty() const { return digests_.empty(); }
  // Returns the index of the request's key, if that is one of these. It takes the same time however much of a
  // key the request has right.
  std::optional<std::size_t> find(const HttpRequest& request) const;

 private:
  using Digest = std::array<unsigned char, 32>;  // SHA-256, which hides the keys' lengths too
  static Digest digest(std::string_view key);
  std::optional<std::size_t> find(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace moesaic
