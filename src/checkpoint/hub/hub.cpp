#include "checkpoint/hub/hub.h"

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/settings.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

fs::path snapshot_of(const std::string& model, const std::string& revision) {
  const hub::Settings settings = hub::settings_from_environment();
  const hub::ModelCache cache(settings.cache, model);
  if (settings.offline) {
    if (const auto snapshot = cache.complete_snapshot(revision)) return *snapshot;
    fail("{} is not a folder here, {} has no complete copy of its revision {}, and HF_HUB_OFFLINE is set",
         model, settings.cache.string(), revision);
  }

  hub::Client client(settings);
  hub::Listing listing;
  try {
    listing = hub::fetch_listing(client, model, revision);
  } catch (const Error& fault) {
    const auto snapshot = cache.complete_snapshot(revision);
    if (!snapshot) throw;
    log::warning("Using the cached copy, which may be out of date: {}", fault.what());
    return *snapshot;
  }
  hub::download_missing_files(client, cache, listing);
  // Only now, so that an update that breaks off leaves the earlier snapshot in use.
  cache.record(revision, listing.commit);
  return cache.snapshot(listing.commit);
}

}  // namespace

fs::path resolve_model(const std::string& model, const std::string& revision) {
  try {
    if (fs::exists(model)) return model;
    if (!hub::is_model_id(model)) fail("{}: no such folder", model);
    if (!hub::is_revision(revision)) fail("'{}' is not the name of a branch, tag or commit", revision);
    return snapshot_of(model, revision);
  } catch (const fs::filesystem_error& fault) {
    fail("{}: {}", fault.path1().string(), fault.code().message());
  }
}

}  // namespace moesaic
