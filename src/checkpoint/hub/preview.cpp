#include "checkpoint/hub/preview.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/error.h"
#include "core/log.h"

namespace moesaic::hub {

Preview::Preview(std::string model, const std::filesystem::path& parent) : model_(std::move(model)) {
  std::filesystem::create_directories(parent);
  std::string root = parent / "moesaic-preview-XXXXXX";
  if (mkdtemp(root.data()) == nullptr)
    fail("cannot make a folder in {}: {}", parent.string(), std::generic_category().message(errno));
  root_ = root;
}

Preview::~Preview() {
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
  } catch (const Error& fault) {
    throw Error(with_model_id(fault.what()));
  }
}

void check_before_download(Client& client, const std::string& model, const Listing& listing,
                           std::vector<RemoteFile> files, const std::vector<Download>& missing,
                           const PreviewCheck& check) {
  const auto weights =
      std::ranges::find_if(missing, [](const Download& item) { return is_weight_file(item.file.name); });
  if (!check || weights == missing.end()) return;
  log::info("Checking {} before its weights are downloaded", model);
  std::erase_if(files, [](const RemoteFile& file) { return is_vocabulary(file.name); });
  files.insert(files.end(), listing.indexes.begin(), listing.indexes.end());
  // The cache may be the only place that a server can write to, and other clients ignore the folder of its
  // locks.
  Preview preview(model, weights->lock.parent_path());
  preview.add(client, files);
  preview.naming_model([&] { check(preview.folder()); });
}

}  // namespace moesaic::hub
