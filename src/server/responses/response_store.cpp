#include "server/responses/response_store.h"

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

template <typename Visit>
void for_each_text(const StoredResponse& response, Visit visit) {
  for (const SharedText& text : response.input) visit(*text);
  for (const SharedText* text : {&response.output, &response.body, &response.events}) {
    if (*text) visit(**text);
  }
}

// The constants allow for the nodes of the containers.
std::size_t stored_bytes(const std::string& text) { return 160 + text.capacity(); }

std::size_t bytes_beside_texts(const StoredResponse& response) {
  return 384 + sizeof(SharedText) * response.input.capacity();
}

std::size_t bytes_alone(const StoredResponse& response) {
  std::size_t bytes = bytes_beside_texts(response);
  for_each_text(response, [&](const std::string& text) { bytes += stored_bytes(text); });
  return bytes;
}

}  // namespace

std::size_t StoredResponse::input_bytes() const {
  std::size_t bytes = 0;
  for (const SharedText& list : input) bytes += list->size();
  return bytes;
}

void ResponseStore::add_running(Tenant tenant, const std::string& id, StoredResponse response) {
  Entries added;
  added.push_back({id, std::make_shared<const StoredResponse>(std::move(response))});
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  shelf.by_id.emplace(added.front().id, added.begin());
  shelf.running.splice(shelf.running.end(), added);
}

void ResponseStore::settle(Tenant tenant, std::string_view id, StoredResponse response) {
  if (bytes_alone(response) > max_bytes_) response.events.reset();
  // All that may fail to allocate comes before the first change.
  auto outcome = std::make_shared<const StoredResponse>(std::move(response));
  std::map<const std::string*, int> texts;
  for_each_text(*outcome, [&](const std::string& text) { texts.emplace(&text, 0); });

  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end() || !found->second->response->run) return;
  if (bytes_alone(*outcome) > max_bytes_) return remove(shelf, found->second);

  shelf.uses.merge(texts);
  shelf.bytes += bytes_beside_texts(*outcome);
  for_each_text(*outcome, [&](const std::string& text) {
    if (shelf.uses.find(&text)->second++ == 0) shelf.bytes += stored_bytes(text);
  });
  found->second->response = std::move(outcome);
  shelf.settled.splice(shelf.settled.end(), shelf.running, found->second);
  while (total_bytes() > max_bytes_) {
    Shelf& fullest =
        std::ranges::max_element(shelves_, {}, [](const auto& owned) { return owned.second.bytes; })->second;
    remove(fullest, fullest.settled.begin());
  }
}

std::shared_ptr<const StoredResponse> ResponseStore::find(Tenant tenant, std::string_view id) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return nullptr;
  if (!found->second->response->run) shelf.settled.splice(shelf.settled.end(), shelf.settled, found->second);
  return found->second->response;
}

void ResponseStore::erase(Tenant tenant, std::string_view id) noexcept {
  const std::lock_guard lock(mutex_);
  const auto owned = shelves_.find(tenant);
  if (owned == shelves_.end()) return;
  Shelf& shelf = owned->second;
  if (const auto found = shelf.by_id.find(id); found != shelf.by_id.end()) remove(shelf, found->second);
}

void ResponseStore::remove(Shelf& shelf, Entries::iterator entry) noexcept {
  shelf.by_id.erase(entry->id);
  if (entry->response->run) {
    shelf.running.erase(entry);
    return;
  }
  shelf.bytes -= bytes_beside_texts(*entry->response);
  for_each_text(*entry->response, [&](const std::string& text) {
    const auto uses = shelf.uses.find(&text);
    if (--uses->second > 0) return;
    shelf.bytes -= stored_bytes(text);
    shelf.uses.erase(uses);
  });
  shelf.settled.erase(entry);
}

std::vector<std::shared_ptr<ResponseRun>> ResponseStore::runs() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<ResponseRun>> all;
  for (const auto& [tenant, shelf] : shelves_) {
    for (const Entry& entry : shelf.running) all.push_back(entry.response->run);
  }
  return all;
}

std::size_t ResponseStore::bytes() const {
  const std::lock_guard lock(mutex_);
  return total_bytes();
}

std::size_t ResponseStore::total_bytes() const {
  std::size_t total = 0;
  for (const auto& [tenant, shelf] : shelves_) total += shelf.bytes;
  return total;
}

}  // namespace moesaic
