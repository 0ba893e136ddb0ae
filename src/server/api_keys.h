#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "server/http.h"

namespace moesaic {

// Guards the paths under /v1, as vLLM does. With no keys it guards nothing.
class ApiKeys {
 public:
  explicit ApiKeys(std::span<const std::string> keys);

  // Takes the same time however much of a key the request has right.
  bool admit(const HttpRequest& request) const;

 private:
  using Digest = std::array<unsigned char, 32>;  // SHA-256, which hides the keys' lengths too
  static Digest digest(std::string_view key);

  std::vector<Digest> digests_;
};

}  // namespace moesaic
