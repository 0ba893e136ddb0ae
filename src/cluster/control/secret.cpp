#include "cluster/control/secret.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "comm/net/tls_session.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/io/descriptor.h"
#include "core/log.h"
#include "core/text.h"
#include "core/utf8.h"

namespace moesaic::control {
namespace {

namespace fs = std::filesystem;

constexpr int kKeyIterations = 100'000;
constexpr off_t kMaxSecretBytes = 64 << 10;

[[noreturn]] void reject_secret_file(const fs::path& file, std::string_view problem) {
  fail("the secret file {} {}; or give the secret in {} or {}", file.string(), problem, kSecretVariable,
       kSecretFlag);
}

[[noreturn]] void fail_to(std::string_view verb, const fs::path& file, int code) {
  reject_secret_file(
      file, fmt::format("cannot be {} ({}): mend that", verb, std::generic_category().message(code)));
}

// The XDG specification says to ignore a relative path.
std::optional<fs::path> absolute_path(const std::optional<std::string>& text) {
  if (!text || !text->starts_with('/')) return std::nullopt;
  return *text;
}

std::optional<fs::path> home_folder() {
  if (std::optional<fs::path> home = absolute_path(environment::value({"HOME"}))) return home;
  std::array<char, 16 << 10> strings;
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? absolute_path(found->pw_dir) : std::nullopt;
}

enum class IfExposed { Refuse, MakePrivate };

std::optional<std::string> read_secret_file(const fs::path& file, IfExposed if_exposed) {
  const Descriptor input(open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!input && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  struct stat status{};
  if (!input || fstat(input.get(), &status) != 0) fail_to("read", file, errno);
  if (!S_ISREG(status.st_mode) || status.st_size > kMaxSecretBytes)
    reject_secret_file(file, "is not a short, regular file: delete it");
  if (status.st_uid != geteuid()) reject_secret_file(file, "belongs to another user: delete it");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    if (if_exposed == IfExposed::Refuse || fchmod(input.get(), S_IRUSR | S_IWUSR) != 0)
      reject_secret_file(file, "is open to other users: delete it, or chmod it to 600 if none has read it");
    log::warning("The secret file {} was open to other users; its mode is now 600", file.string());
  }
  std::string text(static_cast<std::size_t>(status.st_size), '\0');
  const ssize_t count = ::read(input.get(), text.data(), text.size());
  if (count != std::ssize(text)) fail_to("read", file, count < 0 ? errno : EIO);
  return trim_secret(text, "the secret file " + file.string());
}

// Returns 0 or an error's code.
int make_private_folders(const fs::path& folder) {
  if (access(folder.c_str(), F_OK) == 0) return 0;
  if (const int code = folder.has_relative_path() ? make_private_folders(folder.parent_path()) : 0)
    return code;
  return mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST ? 0 : errno;
}

// The file gets its name only once it is whole, and never replaces another. NFS has links but no such
// renaming, and a few other file systems have the reverse.
void create_secret_file(const fs::path& file) {
  std::string text;
  for (const char byte : comm::random_key()) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  text += '\n';

  if (const int code = make_private_folders(file.parent_path())) fail_to("created", file, code);
  std::string draft = file.string() + ".XXXXXX";
  const Descriptor output(mkostemp(draft.data(), O_CLOEXEC));
  if (!output) fail_to("created", file, errno);
  errno = ENOSPC;  // A short write sets no code.
  const bool created =
      ::write(output.get(), text.data(), text.size()) == std::ssize(text) && fsync(output.get()) == 0 &&
      (link(draft.c_str(), file.c_str()) == 0 || errno == EEXIST ||
       renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, file.c_str(), RENAME_NOREPLACE) == 0 || errno == EEXIST);
  const int code = errno;
  unlink(draft.c_str());
  if (!created) fail_to("created", file, code);
}

}  // namespace

std::string trim_secret(std::string_view text, std::string_view source) {
  std::string secret(trim(utf8::without_byte_order_mark(text)));
  if (secret.empty()) fail("{} is empty", source);
  return secret;
}

std::optional<fs::path> default_secret_file() {
  const fs::path name = "moesaic/data-parallel-secret";
  if (const std::optional<fs::path> folder = absolute_path(environment::value({"XDG_CONFIG_HOME"})))
    return *folder / name;
  if (const std::optional<fs::path> home = home_folder()) return *home / ".config" / name;
  return std::nullopt;
}

std::string read_or_create_secret(const fs::path& file) {
  if (std::optional<std::string> secret = read_secret_file(file, IfExposed::Refuse)) return *secret;
  create_secret_file(file);
  if (std::optional<std::string> secret = read_secret_file(file, IfExposed::Refuse)) return *secret;
  reject_secret_file(file, "is a link to nothing: delete it");
}

std::optional<std::string> read_copied_secret(const fs::path& file) {
  return read_secret_file(file, IfExposed::MakePrivate);
}

std::string derive_key(const std::string& secret, const std::string& salt) {
  unsigned char key[comm::kKeyBytes];
  if (PKCS5_PBKDF2_HMAC(secret.data(), static_cast<int>(secret.size()),
                        reinterpret_cast<const unsigned char*>(salt.data()), static_cast<int>(salt.size()),
                        kKeyIterations, EVP_sha256(), sizeof(key), key) != 1) {
    fail("OpenSSL cannot derive a key from the shared secret");
  }
  return {key, key + sizeof(key)};
}

}  // namespace moesaic::control
