#include "cli/batch/batch_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/curl_handle.h"
#include "cli/batch/batch_journal.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/io/descriptor.h"
#include "core/io/files.h"
#include "tools/client/url.h"

namespace moesaic {
namespace {

constexpr std::size_t kMaxBatchBytes = std::size_t{4} << 30;
constexpr std::chrono::seconds kTransferPatience{60};  // for the connection, and for each byte after it

bool is_http_url(std::string_view place) {
  return place.starts_with("http://") || place.starts_with("https://");
}

bool is_standard_output(std::string_view place) { return place == "-" || place == "/dev/stdout"; }

[[noreturn]] void fail_with_errno_of(std::string_view place) {
  fail("{}: {}", place, std::generic_category().message(errno));
}

void transfer(hub::CurlHandle& curl, const std::string& url, std::string& reply) {
  curl.set(CURLOPT_URL, url.c_str());
  curl.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(CURLOPT_LOW_SPEED_TIME, long{kTransferPatience.count()});
  curl.set(CURLOPT_WRITEDATA, &reply);
  curl.set(
      CURLOPT_WRITEFUNCTION, +[](char* bytes, std::size_t, std::size_t count, void* target) -> std::size_t {
        std::string& text = *static_cast<std::string*>(target);
        try {
          return text.size() + count > kMaxBatchBytes || text.append(bytes, count).empty() ? 0 : count;
        } catch (const std::bad_alloc&) {
          return 0;
        }
      });
  const CURLcode code = curl.perform();
  if (code == CURLE_WRITE_ERROR)
    fail("{}: the file is too large; the limit is {} bytes", without_secrets(url), kMaxBatchBytes);
  if (code != CURLE_OK) fail("{}: {}", without_secrets(url), curl.explain(code));
  if (curl.status() / 100 != 2)
    fail("{}: the server answered with status {}", without_secrets(url), curl.status());
}

std::string download_batch(const std::string& url) {
  hub::CurlHandle curl(kTransferPatience, "");
  curl.set(CURLOPT_FOLLOWLOCATION, 1L);
  curl.set(CURLOPT_MAXREDIRS, 10L);
  std::string bytes;
  transfer(curl, url, bytes);
  return bytes;
}

void upload_batch(const std::filesystem::path& file, const std::string& url) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> source(std::fopen(file.c_str(), "rbe"), std::fclose);
  if (!source) fail_with_errno_of(file.string());
  hub::CurlHandle curl(kTransferPatience, "");
  curl.set(CURLOPT_UPLOAD, 1L);
  curl.set(CURLOPT_READDATA, source.get());
  curl.set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(std::filesystem::file_size(file)));
  std::string reply;
  transfer(curl, url, reply);
}

// A pipe has no size, so it is read to its end.
std::string read_to_end(const std::string& path) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_with_errno_of(path);
  std::string bytes;
  std::array<char, 64 << 10> block{};
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count < 0) fail_with_errno_of(path);
    bytes.append(block.data(), static_cast<std::size_t>(count));
    if (bytes.size() > kMaxBatchBytes) fail("{}: the file is over {} bytes", path, kMaxBatchBytes);
  }
  return bytes;
}

void check_writable(const std::filesystem::path& path, std::string_view flag) {
  if (access(path.c_str(), W_OK) != 0)
    fail_with_errno_of(fmt::format("{}: cannot write to {}", flag, path.string()));
}

// Removes a file at the end of a scope, if it is still there.
struct StagedFile {
  ~StagedFile() { unlink(path.c_str()); }

  std::filesystem::path path;
};

}  // namespace

std::string read_batch_text(const std::string& place) {
  return decode_text(is_http_url(place) ? download_batch(place) : read_to_end(place), without_secrets(place),
                     {.allows_utf16 = true, .checks_utf8 = false});
}

BatchOutput::BatchOutput(std::string place, const std::string& input,
                         const std::optional<std::string>& tmp_dir)
    : place_(std::move(place)) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (is_standard_output(place_)) {
    check_output();
  } else if (!is_http_url(place_)) {
    const fs::file_status status = fs::status(place_, absent);
    if (fs::is_directory(status) || place_.ends_with('/')) fail("--output-file {} is a folder", place_);
    if (fs::exists(status)) check_writable(place_, "--output-file");
    if (!fs::exists(status) || fs::is_regular_file(status))
      file_ = fs::weakly_canonical(fs::absolute(place_));
  }
  if (!file_.empty()) {
    if (fs::equivalent(input == "-" ? "/dev/stdin" : input, file_, absent))
      fail("--input-file and --output-file are the same file, {}", place_);
    check_writable(file_.parent_path(), "--output-file");
  }
  if (!file_.empty() && !tmp_dir) {
    journal_path_ = file_.string() + ".partial";
    return;
  }
  check_writable(tmp_dir.value_or("."), "--output-tmp-dir");
  const std::string job =
      without_secrets(input) + '\n' + (file_.empty() ? without_secrets(place_) : file_.string());
  journal_path_ = fs::path(tmp_dir.value_or(".")) / fmt::format("batch-{:.16}.partial", text_key(job));
}

void BatchOutput::publish(const std::function<void(const Write&)>& fill) const {
  namespace fs = std::filesystem;
  if (is_standard_output(place_)) return fill(write_output);
  if (file_.empty() && !is_http_url(place_)) {
    hub::AppendFile stream(place_);
    return fill([&](std::string_view bytes) { stream.append(bytes); });
  }
  const StagedFile staged{(file_.empty() ? journal_path_.string() : file_.string() + ".partial") + ".sorted"};
  hub::AppendFile file(staged.path);
  file.clear();
  // The results are no more public than the file that they replace.
  if (file_.empty() || fs::exists(file_))
    fs::permissions(staged.path, fs::status(file_.empty() ? journal_path_ : file_).permissions());
  fill([&](std::string_view bytes) { file.append(bytes); });
  file.flush_to_disk();
  file_.empty() ? upload_batch(staged.path, place_) : fs::rename(staged.path, file_);
}

}  // namespace moesaic
