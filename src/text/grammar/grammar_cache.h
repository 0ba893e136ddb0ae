#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "text/grammar/grammar_compiler.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {

// A GrammarCache keeps the most recently used grammars that fit in `capacity` bytes. A grammar that a request
// still holds is never evicted, so the capacity bounds all the grammars in memory. The methods may be called
// from several threads.
class GrammarCache {
 public:
  explicit GrammarCache(std::size_t capacity) : capacity_(capacity) {}

  // Returns null on a miss.
  std::shared_ptr<const Grammar> find(const GrammarSource& source);
  // Returns the grammar to use: the cached one for the same source, or else `grammar`. Throws OverBudget if
  // the grammars in use leave no room.
  std::shared_ptr<const Grammar> insert(const GrammarSource& source, std::shared_ptr<const Grammar> grammar,
                                        std::size_t bytes);

 private:
  struct Entry {
    const GrammarSource* source;  // This points to the entry's key in `index_`.
    std::shared_ptr<const Grammar> grammar;
    std::size_t bytes;
  };

  std::size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used entry comes first.
  std::map<GrammarSource, std::list<Entry>::iterator> index_;
  std::size_t bytes_ = 0;
};

}  // namespace moesaic
