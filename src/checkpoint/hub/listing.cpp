#include "checkpoint/hub/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/model_files.h"

namespace moesaic::hub {
namespace {

constexpr int kAttempts = 3;
constexpr int kMaxPages = 100;  // of 1000 entries each
constexpr std::size_t kMaxPageBytes = std::size_t{64} << 20;
constexpr std::size_t kModelScopeEntries = 3000;  // at which it silently cuts a listing off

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
  for (int attempt = 1;; ++attempt) {
    std::string body;
    const Reply reply =
        client.get(path, 0, client.settings().listing_timeout, [&](std::uint64_t, std::string_view bytes) {
          if (body.append(bytes).size() > kMaxPageBytes) fail("{}: the reply is too long for a listing", url);
        });
    if (reply.ok()) return {parse_sorted_json(body, url), next_query(reply.link)};
    if (!reply.hub_is_busy() || attempt == kAttempts) {
      throw Error(explain_failure(reply, subject, client.settings()));
    }
    back_off(attempt);
  }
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
  const std::size_t leaf = file.name.rfind('/') + 1;
  file.url_path = fmt::format("/{}/resolve/{}/{}{}", model, commit, file.name.substr(0, leaf),
                              escape(file.name.substr(leaf)));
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
  const std::string tree =
      fmt::format("/api/models/{}/tree/{}{}{}", model, listing.commit, folder.empty() ? "" : "/", folder);
  std::string query;
  for (int pages = 0; pages < kMaxPages; ++pages) {
    const Page page = fetch_page(client, tree + query, model);
    for (const SortedJson& entry : page.content) {
      const auto name = entry.at("path").get<std::string>();
      if (entry.at("type") != "file") {
        if (folder.empty() && name == kToolTemplateFolder) list_huggingface(client, wanted, name, listing);
      } else if (is_needed_file(name, wanted.contents)) {
        listing.files.push_back(parse_huggingface_file(entry, model, listing.commit));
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
                                       folder.empty() ? "" : "&Root=", folder);
  const SortedJson reply = fetch_page(client, path, subject_of(wanted)).content;
  // It may refuse with HTTP 200.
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
    } else if (is_needed_file(name, wanted.contents)) {
      listing.files.push_back(
          {.name = name,
           .size = entry.at("Size").get<std::uint64_t>(),
           .hash = entry.at("Sha256").get<std::string>(),
           .url_path = fmt::format("{}?{}&FilePath={}", repository, revision, escape(name))});
      check_hash(listing.files.back(), kSha256Digits, wanted.model);
    }
  }
}

bool is_weights(const RemoteFile& file) { return file.name.ends_with(".safetensors"); }

// What is_complete() looks for last: the weights, or without them the vocabulary.
int arrival_order(const RemoteFile& file) {
  if (is_weights(file)) return 2;
  return file.name == "tokenizer.json" || file.name == "tokenizer.model" ? 1 : 0;
}

}  // namespace

Listing fetch_listing(Client& client, const Wanted& wanted) {
  const std::string& model = wanted.model;
  Listing listing;
  try {
    if (client.settings().hub == Hub::ModelScope) {
      list_modelscope(client, wanted, "", listing);
    } else {
      listing.commit = fetch_commit(client, wanted);
      list_huggingface(client, wanted, "", listing);
    }
  } catch (const nlohmann::json::exception& fault) {
    fail("{}: {} does not answer like a model hub: {}", model, client.settings().endpoint, fault.what());
  }

  // In this order a snapshot that looks complete has everything, however its download ended.
  std::ranges::stable_sort(listing.files, {}, arrival_order);
  if (wanted.contents == Contents::Tokenizer) {
    if (listing.files.empty() || arrival_order(listing.files.back()) == 0) {
      fail("{} has no tokenizer.json or tokenizer.model", model);
    }
  } else if (std::ranges::none_of(listing.files, is_weights)) {
    fail("{} has no .safetensors weights; no other format is read", model);
  } else if (std::ranges::find(listing.files, "config.json", &RemoteFile::name) == listing.files.end()) {
    fail("{} has no config.json", model);
  }
  return listing;
}

std::string explain_failure(const Reply& reply, const std::string& subject, const Settings& settings) {
  const std::string& hub = settings.endpoint;
  if (!reply.network_fault.empty()) {
    return fmt::format("cannot reach {} to look up {}: {}", hub, subject, reply.fault());
  }
  if (reply.error_code == "GatedRepo") return fmt::format("{} ({})", gated(subject), reply.fault());
  // The hub answers 401 for a model that does not exist too, so as not to reveal private ones.
  if (reply.status == 401) {
    return fmt::format("{} is not a folder here, nor open on {} (HTTP 401): check the name, {}", subject, hub,
                       settings.token.empty()
                           ? fmt::format("or set {} if it is private", settings.token_variable())
                           : fmt::format("and that {} is valid", settings.token_variable()));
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
