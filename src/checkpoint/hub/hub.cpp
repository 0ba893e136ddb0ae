#include "checkpoint/hub/hub.h"

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/modelscope_cache.h"
#include "checkpoint/hub/settings.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

// With a complete copy at hand, start-up does not wait long to learn whether there is a newer one.
constexpr std::chrono::seconds kPatienceWithACopy{10};

fs::path from_huggingface(const hub::Settings& settings, const hub::Wanted& wanted) {
  const hub::ModelCache cache(settings.cache, wanted.model);
  const auto copy = cache.complete_snapshot(wanted.revision, wanted.contents);
  hub::Listing listing;
  try {
    hub::Pacer pacer(copy ? kPatienceWithACopy : hub::kRateLimitPatience);
    hub::Client client(settings, pacer);
    listing = hub::fetch_listing(client, wanted);
  } catch (const Error& fault) {
    if (!copy) throw;
    log::warning("Using the cached copy, which may be out of date: {}", fault.what());
    return *copy;
  }

  fs::path snapshot = cache.snapshot(listing.commit);
  hub::Pacer pacer;
  hub::Client client(settings, pacer);
  hub::download(client, wanted.model, cache.missing_files(listing.commit, listing.indexes));
  const std::vector<hub::RemoteFile> files = hub::remaining_files(client, wanted, listing, snapshot);
  hub::download(client, wanted.model, cache.missing_files(listing.commit, files));
  // The revision is recorded last, so that an update that breaks off leaves the earlier snapshot in use. A
  // download of only the tokenizer leaves it in use too.
  if (wanted.contents == hub::Contents::Model ||
      !cache.complete_snapshot(wanted.revision, hub::Contents::Model)) {
    cache.record(wanted.revision, listing.commit);
  }
  return snapshot;
}

// A copy is never updated: its files are replaced in place, so an update that broke off would spoil it.
fs::path from_modelscope(const hub::Settings& settings, const hub::Wanted& wanted) {
  const hub::ModelScopeCache cache(settings.cache, wanted.model, wanted.revision);
  if (const auto folder = cache.complete_folder(wanted.contents)) return *folder;
  hub::Pacer pacer;
  hub::Client client(settings, pacer);
  cache.fill(client, wanted);
  return cache.folder();
}

std::optional<fs::path> find_cached(const hub::Settings& settings, const hub::Wanted& wanted) {
  if (settings.hub == hub::Hub::ModelScope) {
    return hub::ModelScopeCache(settings.cache, wanted.model, wanted.revision)
        .complete_folder(wanted.contents);
  }
  return hub::ModelCache(settings.cache, wanted.model).complete_snapshot(wanted.revision, wanted.contents);
}

fs::path resolve_id(const std::string& model, const HubOptions& options) {
  hub::Settings settings = hub::settings_from_environment();
  const bool modelscope = settings.hub == hub::Hub::ModelScope;
  if (options.cache) settings.cache = fs::absolute(*options.cache);
  if (options.huggingface_token && !modelscope)
    settings.token = hub::without_spaces(*options.huggingface_token);

  const hub::Wanted wanted{model, options.revision.value_or(modelscope ? hub::kModelScopeBranch : "main"),
                           options.contents};
  if (!hub::is_revision(wanted.revision))
    fail("'{}' is not the name of a branch, tag or commit", wanted.revision);
  if (options.may_download && !settings.offline) {
    return modelscope ? from_modelscope(settings, wanted) : from_huggingface(settings, wanted);
  }
  if (const auto folder = find_cached(settings, wanted)) return *folder;
  fail("{} is not a folder here, and {} has no complete copy of its revision {}; {}", model,
       settings.cache.string(), wanted.revision,
       options.may_download ? "HF_HUB_OFFLINE is set" : "`moesaic download` fetches it");
}

}  // namespace

fs::path resolve_model(const std::string& model, const HubOptions& options) {
  try {
    if (fs::exists(model)) return model;
    if (!hub::is_model_id(model)) fail("{}: no such folder", model);
    return resolve_id(model, options);
  } catch (const fs::filesystem_error& fault) {
    fail("{}: {}", fault.path1().string(), fault.code().message());
  }
}

}  // namespace moesaic
