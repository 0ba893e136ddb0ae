#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "text/grammar/grammar_compiler.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {

// The most recently used grammars that fit in `capacity` bytes. One that a request still holds is never
// dropped, so the capacity bounds all the grammars in memory. Its methods may be called from several
// threads.
class GrammarCache {
 public:
  explicit GrammarCache(std::size_t capacity) : capacity_(capacity) {}

  // Null if there is none.
  std::shared_ptr<const Grammar> find(const GrammarSource& source);
  // Returns the grammar to use, which is an earlier one for the same source if there is one. Throws
  // OverBudget if those in use leave no room.
  std::shared_ptr<const Grammar> insert(const GrammarSource& source, std::shared_ptr<const Grammar> grammar,
                                        std::size_t bytes);

 private:
  struct Entry {
    const GrammarSource* source;  // its key in `index_`
    std::shared_ptr<const Grammar> grammar;
    std::size_t bytes;
  };

  std::size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
  std::map<GrammarSource, std::list<Entry>::iterator> index_;
  std::size_t bytes_ = 0;
};

}  // namespace moesaic
