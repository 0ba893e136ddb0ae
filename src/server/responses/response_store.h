#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

class ResponseRun;

// The responses of one conversation share the texts of its earlier turns.
using SharedText = std::shared_ptr<const std::string>;

// A list of items is stored as the JSON text {"items": [...]}.
struct StoredResponse {
  std::size_t input_bytes() const;
  std::size_t output_bytes() const { return output ? output->size() : 0; }

  std::vector<SharedText> input;  // The last list is this response's own input.
  // A response that is still running has only its input and its run.
  std::shared_ptr<ResponseRun> run;
  SharedText output;
  SharedText body;
  SharedText events;  // Only a background stream keeps its events, and only if they fit.
  bool is_cancelled = false;
};

// Keeps responses in memory, apart for each API key. When it is full, the key that holds the most loses the
// response that it used least recently, so one key cannot push out another that holds less. A running
// response is charged to its request instead, and is never dropped. Any thread may use the store.
class ResponseStore {
 public:
  using Tenant = std::optional<std::size_t>;

  explicit ResponseStore(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  void add_running(Tenant tenant, const std::string& id, StoredResponse response);
  // Replaces a running response with its outcome, unless it has been erased.
  void settle(Tenant tenant, std::string_view id, StoredResponse response);
  // Returns null if the tenant has no such response. A response that is found counts as used.
  std::shared_ptr<const StoredResponse> find(Tenant tenant, std::string_view id);
  void erase(Tenant tenant, std::string_view id) noexcept;

  std::vector<std::shared_ptr<ResponseRun>> runs() const;
  std::size_t bytes() const;

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<const StoredResponse> response;
  };
  using Entries = std::list<Entry>;

  struct Shelf {
    Entries running;
    Entries settled;  // The least recently used is first.
    std::map<std::string_view, Entries::iterator> by_id;
    std::map<const std::string*, int> uses;  // A text is counted once, however many responses share it.
    std::size_t bytes = 0;
  };

  static void remove(Shelf& shelf, Entries::iterator entry) noexcept;
  std::size_t total_bytes() const;

  const std::size_t max_bytes_;
  mutable std::mutex mutex_;
  std::map<Tenant, Shelf> shelves_;
};

}  // namespace moesaic
