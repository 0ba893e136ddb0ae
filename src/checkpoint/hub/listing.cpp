#include "checkpoint/hub/listing.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <nlohmann/json.hpp>
#include <set>

#include "checkpoint/foreign_formats.h"
#include "checkpoint/hub/weight_index.h"
#include "core/error.h"
#include "core/io/model_files.h"
#include "core/json.h"
#include "core/log.h"

namespace moesaic::hub {
namespace {

constexpr int kAttempts = 3;
constexpr int kMaxPages = 100;  // of 1000 entries each
constexpr std::size_t kMaxPageBytes = std::size_t{64} << 20;
constexpr std::size_t kModelScopeEntries = 3000;  // ModelScope silently cuts a listing off here.

class NotFound : public Error {
 public:
  using Error::Error;
};

struct Page {
  SortedJson content;
  std::string next_query;  // "?cursor=...", or empty on the last page
};

// Only the query of the link is taken: a mirror may pass on links to its origin, which must not get the
// token.
std::string next_query(const std::string& link) {
  const std::size_t end = link.find(">; rel=\"next\"");
  const std::size_t start = link.rfind('?', end);
  return end == link.npos || start == link.npos ? "" : link.substr(start, end - start);
}

// A hub that cannot be reached gets no second attempt, so that start-up without a network is prompt.
Page fetch_page(Client& client, const std::string& path, const std::string& subject) {
  const std::string url = client.settings().endpoint + path;
  for (int failures = 0;;) {
    std::string body;
    const Reply reply =
        client.get(path, 0, client.settings().listing_timeout, [&](std::uint64_t, std::string_view bytes) {
          if (body.append(bytes).size() > kMaxPageBytes) fail("{}: the reply is too long for a listing", url);
        });
    if (reply.ok()) {
      client.pacer().note_arrival();
      return {parse_sorted_json(body, url), next_query(reply.link)};
    }
    if (reply.is_rate_limit()) {
      if (const auto line = client.pause(reply, subject)) log::warning("{}", *line);
      continue;
    }
    if (reply.status == 404) throw NotFound(explain_failure(reply, subject, client.settings()));
    if (!reply.hub_is_busy() || ++failures == kAttempts) {
      throw Error(explain_failure(reply, subject, client.settings()));
    }
    client.back_off(failures);
  }
}

std::string escape_path(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == path.npos) return escape(path);
  return escape_path(path.substr(0, slash)) + '/' + escape(path.substr(slash + 1));
}

// Returns the list that a file of this name belongs in, or null if serving cannot need it.
std::vector<RemoteFile>* place_for(const std::string& name, Contents contents, Listing& listing) {
  listing.has_gguf |= is_gguf_name(name);
  if (is_weight_file(name)) return contents == Contents::Model ? &listing.weights : nullptr;
  if (!is_needed_file(name, contents)) return nullptr;
  return is_weight_index(name) ? &listing.indexes : &listing.others;
}

std::string gated(const std::string& subject) {
  return fmt::format("{} is gated: accept its terms on the hub, and set HF_TOKEN to that account's token",
                     subject);
}

std::string subject_of(const Wanted& wanted) {
  const bool usual = wanted.revision == "main" || wanted.revision == "master";
  return usual ? wanted.model : fmt::format("{} at revision {}", wanted.model, wanted.revision);
}

void check_hash(const RemoteFile& file, std::size_t digits, const std::string& model) {
  if (!is_hash(file.hash, digits)) fail("{}: the hub lists {} with a malformed hash", model, file.name);
}

RemoteFile parse_huggingface_file(const SortedJson& entry, const std::string& model,
                                  const std::string& commit) {
  const bool large = entry.contains("lfs");
  const SortedJson& stored = large ? entry.at("lfs") : entry;
  RemoteFile file{.name = entry.at("path").get<std::string>(),
                  .size = stored.at("size").get<std::uint64_t>(),
                  .hash = stored.at("oid").get<std::string>()};
  // The hub lists a gated model to anyone, but with its hashes starred out.
  if (file.hash.starts_with('*')) throw Error(gated(model));
  check_hash(file, large ? kSha256Digits : kSha1Digits, model);
  file.url_path = fmt::format("/{}/resolve/{}/{}", model, commit, escape_path(file.name));
  return file;
}

std::string fetch_commit(Client& client, const Wanted& wanted) {
  const Page page =
      fetch_page(client, fmt::format("/api/models/{}/revision/{}", wanted.model, escape(wanted.revision)),
                 subject_of(wanted));
  auto commit = page.content.at("sha").get<std::string>();
  if (!is_hash(commit, kSha1Digits)) fail("{}: the hub names a malformed commit", wanted.model);
  return commit;
}

// Each of the next two adds the needed files of `folder`, which is empty for the top level. A recursive
// listing would be simpler, but some repositories have thousands of files in their other folders.
void list_huggingface(Client& client, const Wanted& wanted, const std::string& folder, Listing& listing) {
  const std::string& model = wanted.model;
  const std::string tree = fmt::format("/api/models/{}/tree/{}{}{}", model, listing.commit,
                                       folder.empty() ? "" : "/", escape_path(folder));
  std::string query;
  for (int pages = 0; pages < kMaxPages; ++pages) {
    const Page page = fetch_page(client, tree + query, model);
    for (const SortedJson& entry : page.content) {
      const auto name = entry.at("path").get<std::string>();
      if (entry.at("type") != "file") {
        if (folder.empty() && name == kToolTemplateFolder) list_huggingface(client, wanted, name, listing);
      } else if (auto* const files = place_for(name, wanted.contents, listing)) {
        files->push_back(parse_huggingface_file(entry, model, listing.commit));
      }
    }
    query = page.next_query;
    if (query.empty()) return;
  }
  fail("{}: the hub's listing does not end after {} pages", model, kMaxPages);
}

void list_modelscope(Client& client, const Wanted& wanted, const std::string& folder, Listing& listing) {
  const std::string repository = fmt::format("/api/v1/models/{}/repo", wanted.model);
  const std::string revision = "Revision=" + escape(wanted.revision);
  const std::string path = fmt::format("{}/files?{}&Recursive=False{}{}", repository, revision,
                                       folder.empty() ? "" : "&Root=", escape(folder));
  const SortedJson reply = fetch_page(client, path, subject_of(wanted)).content;
  // ModelScope may refuse with HTTP 200.
  if (reply.at("Code") != 200) {
    fail("{} refuses {}: {:.200}", client.settings().endpoint, subject_of(wanted),
         reply.value("Message", ""));
  }
  const SortedJson& entries = reply.at("Data").at("Files");
  if (entries.size() >= kModelScopeEntries) fail("{} has more files than ModelScope lists", wanted.model);

  for (const SortedJson& entry : entries) {
    const auto name = entry.at("Path").get<std::string>();
    if (entry.at("Type") == "tree") {
      if (folder.empty() && name == kToolTemplateFolder) list_modelscope(client, wanted, name, listing);
    } else if (auto* const files = place_for(name, wanted.contents, listing)) {
      files->push_back({.name = name,
                        .size = entry.at("Size").get<std::uint64_t>(),
                        .hash = entry.at("Sha256").get<std::string>(),
                        .url_path = fmt::format("{}?{}&FilePath={}", repository, revision, escape(name))});
      check_hash(files->back(), kSha256Digits, wanted.model);
    }
  }
}

// Runs `read`, and turns a fault in the shape of the JSON into an Error that names the hub.
template <typename Read>
void read_hub(const Client& client, const Wanted& wanted, Read read) {
  try {
    read();
  } catch (const nlohmann::json::exception& fault) {
    fail("{}: {} does not answer like a model hub: {}", wanted.model, client.settings().endpoint,
         fault.what());
  }
}

void list_folder(Client& client, const Wanted& wanted, const std::string& folder, Listing& listing) {
  const auto list = client.settings().hub == Hub::ModelScope ? list_modelscope : list_huggingface;
  read_hub(client, wanted, [&] { list(client, wanted, folder, listing); });
}

bool has_file(const std::vector<RemoteFile>& files, std::string_view name) {
  return std::ranges::find(files, name, &RemoteFile::name) != files.end();
}

// Lists each subfolder in which one of these weight files should be.
void list_subfolders(Client& client, const Wanted& wanted, const std::set<std::string>& names,
                     Listing& listing) {
  std::set<std::string> seen{""};
  for (const std::string& name : names) {
    const std::string subfolder = std::filesystem::path(name).parent_path();
    if (has_file(listing.weights, name) || !seen.insert(subfolder).second) continue;
    try {
      list_folder(client, wanted, subfolder, listing);
    } catch (const NotFound&) {
      // The caller names the file, if it is needed.
    }
  }
}

// A large model's GGUF files lie in subfolders, which are not listed, so its id counts too.
[[noreturn]] void fail_without_weights(const std::string& model, const Listing& listing) {
  if (listing.has_gguf || boost::icontains(model, "gguf")) refuse_gguf(model);
  throw NotACheckpoint("{} has no .safetensors weights; no other format is read", model);
}

}  // namespace

Listing fetch_listing(Client& client, const Wanted& wanted) {
  const std::string& model = wanted.model;
  Listing listing;
  if (client.settings().hub == Hub::HuggingFace) {
    read_hub(client, wanted, [&] { listing.commit = fetch_commit(client, wanted); });
  }
  list_folder(client, wanted, "", listing);

  if (wanted.contents == Contents::Tokenizer) {
    if (std::ranges::none_of(listing.others, is_vocabulary, &RemoteFile::name)) {
      fail("{} has no tokenizer.json or tokenizer.model, and no tiktoken.model", model);
    }
  } else if (listing.weights.empty() && listing.indexes.empty()) {
    fail_without_weights(model, listing);
  } else if (!has_file(listing.others, "config.json")) {
    throw NotACheckpoint("{} has no config.json", model);
  }
  return listing;
}

std::vector<RemoteFile> remaining_files(Client& client, const Wanted& wanted, Listing listing,
                                        const std::filesystem::path& folder) {
  std::vector<RemoteFile> files = listing.others;
  if (wanted.contents == Contents::Tokenizer) return files;

  std::vector<std::string> top_level;
  for (const RemoteFile& file : listing.indexes) top_level.push_back(file.name);
  for (const RemoteFile& file : listing.weights) top_level.push_back(file.name);
  IndexedWeights indexed;
  try {
    indexed = read_indexes(folder, top_level);
  } catch (const Error& fault) {
    throw NotACheckpoint("{}", fault.what());
  }
  std::set<std::string> named = indexed.needed;
  named.insert(indexed.if_present.begin(), indexed.if_present.end());
  list_subfolders(client, wanted, named, listing);
  for (const std::string& name : indexed.needed) {
    if (!has_file(listing.weights, name)) {
      throw NotACheckpoint("{}: its index names {}, which is not among its .safetensors files", wanted.model,
                           name);
    }
  }

  const std::size_t without_weights = files.size();
  for (const RemoteFile& file : listing.weights) {
    const bool counts =
        named.contains(file.name) || (indexed.with_unlisted && is_needed_file(file.name, Contents::Model));
    if (counts && !has_file(files, file.name)) files.push_back(file);
  }
  if (files.size() == without_weights) fail_without_weights(wanted.model, listing);
  return files;
}

std::string explain_failure(const Reply& reply, const std::string& subject, const Settings& settings) {
  const std::string& hub = settings.endpoint;
  if (!reply.network_fault.empty()) {
    return fmt::format("cannot reach {} to look up {}: {}", hub, subject, reply.fault());
  }
  if (reply.status == 401 && !settings.token.empty() &&
      reply.error_message.find("expired") != std::string::npos) {
    return fmt::format("{} says that the token has expired (HTTP 401 for {}): {}set {} to a new one", hub,
                       subject, settings.hub == Hub::HuggingFace ? "run `hf auth login` again, or " : "",
                       settings.token_variable());
  }
  if (reply.error_code == "GatedRepo") return fmt::format("{} ({})", gated(subject), reply.fault());
  // The hub answers 401 for a model that does not exist too, so as not to reveal private ones.
  if (reply.status == 401) {
    return fmt::format(
        "{} is not a folder here, nor open on {} (HTTP 401): check the name, {}", subject, hub,
        settings.token.empty()
            ? fmt::format("or set {} if it is private", settings.token_variable())
            : fmt::format("and that the token ({}) is valid and has not expired", settings.token_variable()));
  }
  if (reply.status == 403) {
    return fmt::format("{} denies access to {} (HTTP 403): set {} to a token that may read it", hub, subject,
                       settings.token_variable());
  }
  if (reply.status == 404)
    return fmt::format("{} is not a folder here, nor found on {} (HTTP 404)", subject, hub);
  return fmt::format("{} answers {} for {}", hub, reply.fault(), subject);
}

}  // namespace moesaic::hub
