#include "checkpoint/hub/digest.h"

#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <memory>
#include <span>
#include <string>

#include "checkpoint/hub/names.h"
#include "core/error.h"

namespace moesaic::hub {

bool file_has_hash(const std::filesystem::path& path, std::string_view hash) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot compute the hash of {}", path.string());
  };
  const bool is_git_blob = hash.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(context && EVP_DigestInit(context.get(), is_git_blob ? EVP_sha1() : EVP_sha256()));
  if (is_git_blob) {
    const std::string header = fmt::format("blob {}", std::filesystem::file_size(path)) + '\0';
    check(EVP_DigestUpdate(context.get(), header.data(), header.size()));
  }

  std::ifstream file(path, std::ios::binary);
  std::string block(std::size_t{1} << 20, '\0');
  while (file) {
    file.read(block.data(), std::ssize(block));
    check(EVP_DigestUpdate(context.get(), block.data(), static_cast<std::size_t>(file.gcount())));
  }
  check(file.eof());

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(EVP_DigestFinal(context.get(), digest.data(), &length));
  std::string hexadecimal;
  for (const unsigned byte : std::span(digest).first(length)) hexadecimal += fmt::format("{:02x}", byte);
  return hexadecimal == hash;
}

}  // namespace moesaic::hub
