#include "checkpoint/hub/preview.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "checkpoint/foreign_formats.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic::hub {
namespace {

constexpr std::string_view kPreviewPrefix = "moesaic-preview-";
constexpr const char* kInUseFile = "in-use";
// A preview lacks that file only for a moment, as it is made or removed.
constexpr std::time_t kMaxUnmarkedSeconds = 3600;

void remove_if_stale(const std::filesystem::path& root) {
  struct stat status{};
  if (lstat(root.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) return;
  const bool is_stale = std::filesystem::exists(root / kInUseFile)
                            ? AppendFile(root / kInUseFile).try_lock()
                            : std::time(nullptr) - status.st_mtime > kMaxUnmarkedSeconds;
  if (is_stale) std::filesystem::remove_all(root);
}

}  // namespace

Preview::Preview(std::string model, const std::filesystem::path& parent) : model_(std::move(model)) {
  std::filesystem::create_directories(parent);
  std::string root = parent / fmt::format("{}XXXXXX", kPreviewPrefix);
  if (mkdtemp(root.data()) == nullptr)
    fail("cannot make a folder in {}: {}", parent.string(), std::generic_category().message(errno));
  root_ = root;
  // The file gets its name only once it is locked, so no other process ever finds it free.
  in_use_.emplace(root_ / "new").try_lock();
  std::filesystem::rename(root_ / "new", root_ / kInUseFile);
}

Preview::~Preview() {
  in_use_.reset();  // NFS keeps an open file, and with it the folder.
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

void Preview::add(Client& client, const std::vector<RemoteFile>& files) {
  std::vector<Download> downloads;
  for (const RemoteFile& file : files) {
    remote_bytes_ += file.size;
    downloads.push_back({.file = file,
                         .lock = root_ / "locks" / file.name,
                         .partial = root_ / "partial" / file.name,
                         .whole = folder() / file.name});
  }
  download_without_weights(client, model_, downloads);
}

std::string Preview::with_model_id(std::string message) const {
  boost::replace_all(message, folder().string(), model_);
  return message;
}

void Preview::naming_model(const std::function<void()>& step) const {
  try {
    step();
  } catch (const NotACheckpoint& fault) {
    throw NotACheckpoint("{}", with_model_id(fault.what()));
  } catch (const Error& fault) {
    throw Error(with_model_id(fault.what()));
  }
}

void remove_stale_previews(const std::filesystem::path& parent) {
  std::error_code unreadable;
  for (const std::filesystem::path& entry : std::filesystem::directory_iterator(parent, unreadable)) {
    if (!entry.filename().native().starts_with(kPreviewPrefix)) continue;
    try {
      remove_if_stale(entry);
    } catch (const std::runtime_error&) {
      // The cache may be read-only, or another process may be removing the same folder.
    }
  }
}

void check_before_download(Client& client, const std::string& model, const Listing& listing,
                           std::vector<RemoteFile> files, const std::vector<Download>& missing,
                           const PreviewCheck& check) {
  const auto weights =
      std::ranges::find_if(missing, [](const Download& item) { return is_weight_file(item.file.name); });
  if (!check.of_config || weights == missing.end()) return;
  log::info("Checking {} before its weights are downloaded", model);
  const auto large = std::ranges::partition(
      files, [](const RemoteFile& file) { return !is_weight_file(file.name) && !is_vocabulary(file.name); });
  // The cache may be the only place that a server can write to, and other clients ignore the folder of its
  // locks.
  Preview preview(model, weights->lock.parent_path());
  preview.add(client, {files.begin(), large.begin()});
  preview.naming_model([&] { check.of_config(preview.folder()); });
  preview.add(client, listing.indexes);
  preview.add(client, {large.begin(), large.end()});
  preview.naming_model([&] { check.of_headers(preview.folder()); });
}

}  // namespace moesaic::hub
