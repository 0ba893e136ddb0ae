#include "sched/page_pool.h"

namespace moesaic {

bool PagePool::resize(std::vector<PageId>& pages, int tokens) {
  const int wanted = pages_for(tokens);
  if (wanted - std::ssize(pages) > total_ - used()) return false;
  for (; std::ssize(pages) > wanted; pages.pop_back()) freed_.push_back(pages.back());
  for (; std::ssize(pages) < wanted && !freed_.empty(); freed_.pop_back()) pages.push_back(freed_.back());
  while (std::ssize(pages) < wanted) pages.push_back(never_used_++);
  return true;
}

}  // namespace moesaic
