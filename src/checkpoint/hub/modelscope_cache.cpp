#include "checkpoint/hub/modelscope_cache.h"

#include <algorithm>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/snapshot.h"
#include "core/error.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

std::string without_dots(std::string name) {
  for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.')) name.replace(dot, 1, "___");
  return name;
}

bool is_begun(const fs::path& folder) { return fs::is_directory(folder) && !fs::is_empty(folder); }

}  // namespace

ModelScopeCache::ModelScopeCache(const fs::path& root, const std::string& model,
                                 const std::string& revision) {
  const std::size_t slash = model.find('/');
  if (slash == model.npos) fail("{} is not a folder here, nor a ModelScope id, which is OWNER/NAME", model);
  const std::string owner = model.substr(0, slash);
  const std::string name = model.substr(slash + 1);

  candidates_ = {root / "models" / (owner + "--" + name) / "snapshots" / revision};
  if (revision == kModelScopeBranch) {
    for (const fs::path& base : {root / "models", root / "hub" / "models", root, root / "hub"}) {
      candidates_.insert(candidates_.end(), {base / owner / without_dots(name), base / owner / name});
    }
  }
  const auto begun = std::ranges::find_if(candidates_, is_begun);
  folder_ = begun != candidates_.end() ? *begun : candidates_.front();
  scratch_ = root / "._____temp" / owner / name;
  unfinished_mark_ = scratch_ / "unfinished" / revision;
}

std::optional<fs::path> ModelScopeCache::complete_folder(Contents contents) const {
  const bool unfinished = contents == Contents::Model && fs::is_regular_file(unfinished_mark_);
  for (const fs::path& candidate : candidates_) {
    if (!(unfinished && candidate == folder_) && is_complete(candidate, contents)) return candidate;
  }
  return std::nullopt;
}

void ModelScopeCache::fill(Client& client, const Wanted& wanted, const PreviewCheck& check) const {
  const Listing listing = fetch_listing(client, wanted);
  const bool with_weights = wanted.contents == Contents::Model;
  if (with_weights) {
    fs::create_directories(unfinished_mark_.parent_path());
    const AppendFile mark(unfinished_mark_);
  }
  download(client, wanted.model, make_way_for(listing.indexes));
  const std::vector<RemoteFile> files = remaining_files(client, wanted, listing, folder_);
  const std::vector<Download> missing = make_way_for(files);
  check_before_download(client, wanted.model, listing, files, missing, check);
  download(client, wanted.model, missing);
  if (with_weights) fs::remove(unfinished_mark_);
}

std::vector<Download> ModelScopeCache::make_way_for(const std::vector<RemoteFile>& files) const {
  std::vector<Download> missing;
  for (const RemoteFile& file : files) {
    const fs::path whole = folder_ / file.name;
    if (fs::exists(whole)) {
      if (has_size(whole, file.size) && file_has_hash(whole, file.hash)) continue;
      fs::remove(whole);
    }
    missing.push_back({.file = file,
                       .lock = scratch_ / (file.hash + ".lock"),
                       .partial = scratch_ / (file.hash + ".incomplete"),
                       .whole = whole});
  }
  return missing;
}

}  // namespace moesaic::hub
