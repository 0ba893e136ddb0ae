#include "checkpoint/hub/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/hub/names.h"
#include "core/error.h"
#include "core/json.h"

namespace moesaic::hub {
namespace {

constexpr int kAttempts = 3;
constexpr int kMaxPages = 100;  // of 1000 entries each
constexpr std::size_t kMaxPageBytes = std::size_t{64} << 20;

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

RemoteFile parse_file(const SortedJson& entry, const std::string& model) {
  const bool large = entry.contains("lfs");
  const SortedJson& stored = large ? entry.at("lfs") : entry;
  RemoteFile file{.name = entry.at("path").get<std::string>(),
                  .size = stored.at("size").get<std::uint64_t>(),
                  .hash = stored.at("oid").get<std::string>()};
  // The hub lists a gated model to anyone, but with its hashes starred out.
  if (file.hash.starts_with('*')) throw Error(gated(model));
  if (!is_hash(file.hash, large ? kSha256Digits : kSha1Digits)) {
    fail("{}: the hub lists {} with a malformed hash", model, file.name);
  }
  return file;
}

std::string fetch_commit(Client& client, const std::string& model, const std::string& revision) {
  const std::string subject = revision == "main" ? model : fmt::format("{} at revision {}", model, revision);
  const Page page =
      fetch_page(client, fmt::format("/api/models/{}/revision/{}", model, escape(revision)), subject);
  auto commit = page.content.at("sha").get<std::string>();
  if (!is_hash(commit, kSha1Digits)) fail("{}: the hub names a malformed commit", model);
  return commit;
}

std::vector<RemoteFile> fetch_files(Client& client, const std::string& model, const std::string& commit) {
  std::vector<RemoteFile> files;
  std::string query;
  for (int pages = 0; pages < kMaxPages; ++pages) {
    const Page page =
        fetch_page(client, fmt::format("/api/models/{}/tree/{}{}", model, commit, query), model);
    for (const SortedJson& entry : page.content) {
      if (entry.at("type") == "file" && is_needed_file(entry.at("path").get<std::string>())) {
        files.push_back(parse_file(entry, model));
      }
    }
    query = page.next_query;
    if (query.empty()) return files;
  }
  fail("{}: the hub's listing does not end after {} pages", model, kMaxPages);
}

}  // namespace

Listing fetch_listing(Client& client, const std::string& model, const std::string& revision) {
  Listing listing{.model = model};
  try {
    listing.commit = fetch_commit(client, model, revision);
    listing.files = fetch_files(client, model, listing.commit);
  } catch (const nlohmann::json::exception& fault) {
    fail("{}: {} does not answer like a model hub: {}", model, client.settings().endpoint, fault.what());
  }

  // With the weights last, a snapshot that has them all has everything, however its download ended.
  const auto weights = std::ranges::stable_partition(
      listing.files, [](const RemoteFile& file) { return !file.name.ends_with(".safetensors"); });
  if (weights.empty()) fail("{} has no .safetensors weights; no other format is read", model);
  if (std::ranges::find(listing.files, "config.json", &RemoteFile::name) == listing.files.end()) {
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
    return fmt::format(
        "{} is not a folder here, nor open on {} (HTTP 401): check the name, {}", subject, hub,
        settings.token.empty() ? "or set HF_TOKEN if it is private" : "and that HF_TOKEN is valid");
  }
  if (reply.status == 403) {
    return fmt::format("{} denies access to {} (HTTP 403): set HF_TOKEN to a token that may read it", hub,
                       subject);
  }
  if (reply.status == 404)
    return fmt::format("{} is not a folder here, nor found on {} (HTTP 404)", subject, hub);
  return fmt::format("{} answers {} for {}", hub, reply.fault(), subject);
}

}  // namespace moesaic::hub
