#include "checkpoint/hub/hub.h"

#include <boost/algorithm/string/predicate.hpp>

#include "checkpoint/foreign_formats.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/modelscope_cache.h"
#include "checkpoint/hub/preview.h"
#include "checkpoint/hub/settings.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

// With a complete copy at hand, start-up does not wait long to learn whether there is a newer one.
constexpr std::chrono::seconds kPatienceWithACopy{10};

fs::path from_huggingface(const hub::Settings& settings, const hub::Wanted& wanted,
                          const hub::PreviewCheck& check) {
  const hub::ModelCache cache(settings.cache, wanted.model);
  hub::remove_stale_previews(cache.locks());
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
  const std::vector<hub::Download> missing = cache.missing_files(listing.commit, files);
  hub::check_before_download(client, wanted.model, listing, files, missing, check);
  hub::download(client, wanted.model, missing);
  // The revision is recorded last, so that an update that breaks off leaves the earlier snapshot in use. A
  // download of only the tokenizer leaves it in use too.
  if (wanted.contents == hub::Contents::Model ||
      !cache.complete_snapshot(wanted.revision, hub::Contents::Model)) {
    cache.record(wanted.revision, listing.commit);
  }
  return snapshot;
}

// A copy is never updated: its files are replaced in place, so an update that broke off would spoil it.
fs::path from_modelscope(const hub::Settings& settings, const hub::Wanted& wanted,
                         const hub::PreviewCheck& check) {
  const hub::ModelScopeCache cache(settings.cache, wanted.model, wanted.revision);
  hub::remove_stale_previews(cache.locks());
  if (const auto folder = cache.complete_folder(wanted.contents)) return *folder;
  hub::Pacer pacer;
  hub::Client client(settings, pacer);
  cache.fill(client, wanted, check);
  return cache.folder();
}

std::optional<fs::path> find_cached(const hub::Settings& settings, const hub::Wanted& wanted) {
  if (settings.hub == hub::Hub::ModelScope) {
    return hub::ModelScopeCache(settings.cache, wanted.model, wanted.revision)
        .complete_folder(wanted.contents);
  }
  return hub::ModelCache(settings.cache, wanted.model).complete_snapshot(wanted.revision, wanted.contents);
}

FoundModel download_model(const hub::Settings& settings, const hub::Wanted& wanted,
                          const hub::PreviewCheck& check) {
  const auto from = settings.hub == hub::Hub::ModelScope ? from_modelscope : from_huggingface;
  return {from(settings, wanted, check)};
}

FoundModel preview_model(const hub::Settings& settings, const hub::Wanted& wanted) {
  hub::Pacer pacer;
  hub::Client client(settings, pacer);
  const hub::Listing listing = hub::fetch_listing(client, wanted);
  std::error_code fault;
  const fs::path parent = fs::temp_directory_path(fault);
  if (fault)
    fail("there is no temporary folder for the headers of {}: {}; set TMPDIR", wanted.model, fault.message());
  hub::remove_stale_previews(parent);
  const auto preview = std::make_shared<hub::Preview>(wanted.model, parent);
  preview->naming_model([&] {
    preview->add(client, listing.indexes);
    preview->add(client, hub::remaining_files(client, wanted, listing, preview->folder()));
  });
  return {preview->folder(), preview};
}

enum class IfAbsent { Download, Preview };

FoundModel find_id(const std::string& model, const HubOptions& options, IfAbsent if_absent) {
  hub::Settings settings = hub::settings_from_environment();
  const bool modelscope = settings.hub == hub::Hub::ModelScope;
  if (options.cache) settings.cache = fs::absolute(*options.cache);
  if (options.huggingface_token && !modelscope)
    settings.token = hub::without_spaces(*options.huggingface_token);

  const hub::Wanted wanted{model, options.revision.value_or(modelscope ? hub::kModelScopeBranch : "main"),
                           options.contents};
  if (!hub::is_revision(wanted.revision))
    fail("'{}' is not the name of a branch, tag or commit", wanted.revision);
  if (if_absent == IfAbsent::Download && !settings.offline)
    return download_model(settings, wanted, options.check);
  if (const auto folder = find_cached(settings, wanted)) return {*folder};
  if (!settings.offline) return preview_model(settings, wanted);
  fail("{} is not a folder here, and {} has no complete copy of its revision {}; HF_HUB_OFFLINE is set",
       model, settings.cache.string(), wanted.revision);
}

void check_local_model(const std::string& path) {
  if (holds_only_gguf(path)) refuse_gguf(path);
  if (fs::is_regular_file(path)) throw NotACheckpoint("{} is a file; give the checkpoint's folder", path);
}

// vLLM picks one of a repository's GGUF files by OWNER/NAME:QUANT, or by OWNER/NAME/FILE.gguf. Other programs
// take a tag after the colon.
void refuse_gguf_spellings(const std::string& model, hub::Contents contents) {
  if (is_gguf_name(model)) refuse_gguf(model);
  const std::string repository = model.substr(0, model.rfind(':'));
  if (repository == model) return;
  const std::string reason = "MODEL:QUANT picks a GGUF file, and " + explain_foreign_format("GGUF");
  if (fs::is_directory(repository)) throw NotACheckpoint("{}: {}", model, reason);
  if (!hub::is_model_id(repository)) return;
  throw NotACheckpoint("{}: for a branch, tag or commit, give {} {} {}. {}", model, repository,
                       contents == hub::Contents::Model ? "--revision" : "--tokenizer-revision",
                       model.substr(repository.size() + 1), reason);
}

FoundModel find_model(const std::string& model, const HubOptions& options, IfAbsent if_absent) {
  try {
    if (fs::exists(model)) {
      if (options.contents == hub::Contents::Model) check_local_model(model);
      return {model};
    }
    const bool is_id = hub::is_model_id(model);
    const bool has_owner = is_id && model.find('/') != model.npos;
    if (!has_owner && boost::iends_with(model, ".json")) fail("{}: no such file", model);
    if (is_id && !is_gguf_name(model)) return find_id(model, options, if_absent);
    refuse_gguf_spellings(model, options.contents);
    fail("{}: no such folder", model);
  } catch (const fs::filesystem_error& fault) {
    fail("{}: {}", fault.path1().string(), fault.code().message());
  }
}

}  // namespace

fs::path resolve_model(const std::string& model, const HubOptions& options) {
  return find_model(model, options, IfAbsent::Download).folder;
}

FoundModel find_or_preview_model(const std::string& model, const HubOptions& options) {
  return find_model(model, options, IfAbsent::Preview);
}

}  // namespace moesaic
