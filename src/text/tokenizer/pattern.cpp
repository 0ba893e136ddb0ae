#include "text/tokenizer/pattern.h"

#include <oniguruma.h>

#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/memory/memory_budget.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

// Real patterns backtrack over a long run of letters or spaces a few times, which Oniguruma's fixed limit
// would not allow for. A limit that grows with the text still stops a pattern that is exponential.
constexpr unsigned long kBaseRetries = 10'000'000;
constexpr unsigned long kRetriesPerByte = 16;

// Oniguruma pushes an entry on its stack for each character of a run. A search starts with a limit that no
// ordinary word reaches, and charges the memory budget for more.
constexpr unsigned kFirstStackEntries = 4096;
constexpr std::size_t kStackEntryBytes = 96;  // This includes the slack that the stack's doubling leaves.

const OnigUChar* as_bytes(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

std::string describe(int status, OnigErrorInfo* details = nullptr) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message;
  const int size = onig_error_code_to_str(message.data(), status, details);
  return {message.begin(), message.begin() + size};
}

OnigEncoding utf8_encoding() {
  static const OnigEncoding encoding = [] {
    OnigEncoding utf8 = ONIG_ENCODING_UTF8;
    onig_initialize(&utf8, 1);
    return utf8;
  }();
  return encoding;
}

struct Match {
  std::size_t begin;
  std::size_t end;
};

// A Search holds the working memory of searches in one text.
class Search {
 public:
  Search(OnigRegex regex, std::string_view text, std::string_view origin)
      : regex_(regex), text_(text), origin_(origin) {
    if (!region_ || !limits_) throw std::bad_alloc();
    onig_set_retry_limit_in_match_of_match_param(limits_.get(), kBaseRetries + kRetriesPerByte * text.size());
  }

  std::optional<Match> from(std::size_t offset) {
    const OnigUChar* begin = as_bytes(text_.data());
    const OnigUChar* end = begin + text_.size();
    const auto search = [&] {
      onig_set_match_stack_limit_size_of_match_param(limits_.get(), stack_entries_);
      return onig_search_with_param(regex_, begin, end, begin + offset, end, region_.get(), ONIG_OPTION_NONE,
                                    limits_.get());
    };
    int status = search();
    for (; status == ONIGERR_MATCH_STACK_LIMIT_OVER && stack_entries_ != 0; status = search()) {
      stack_entries_ *= 2;  // In the end this wraps to 0, which sets no limit.
      stack_memory_.resize(stack_entries_ * kStackEntryBytes);
    }
    if (status == ONIGERR_MEMORY) throw std::bad_alloc();
    if (status == ONIG_MISMATCH) return std::nullopt;
    if (status < 0) fail("{}: {}", origin_, describe(status));
    return Match{static_cast<std::size_t>(region_->beg[0]), static_cast<std::size_t>(region_->end[0])};
  }

 private:
  static void free_region(OnigRegion* region) { onig_region_free(region, /*free_self=*/1); }

  OnigRegex regex_;
  std::string_view text_;
  std::string_view origin_;
  unsigned stack_entries_ = kFirstStackEntries;
  MemoryLease stack_memory_;
  std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region_{onig_region_new(), free_region};
  std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits_{onig_new_match_param(),
                                                                     onig_free_match_param};
};

}  // namespace

Pattern::Pattern(std::string_view source, bool is_literal, std::string origin) : origin_(std::move(origin)) {
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const int status =
      onig_new(&compiled, as_bytes(source.data()), as_bytes(source.data() + source.size()), ONIG_OPTION_NONE,
               utf8_encoding(), is_literal ? ONIG_SYNTAX_ASIS : ONIG_SYNTAX_ONIGURUMA, &details);
  if (status != ONIG_NORMAL) fail("{}: invalid pattern: {}", origin_, describe(status, &details));
  compiled_.reset(compiled, onig_free);
}

Pattern Pattern::regex(std::string_view source, std::string origin) {
  return {source, false, std::move(origin)};
}

Pattern Pattern::literal(std::string_view text, std::string origin) {
  return {text, true, std::move(origin)};
}

Pattern Pattern::read(const JsonView& setting) {
  if (const JsonView text = setting["String"]) return literal(text.required_string(), text.where());
  const JsonView source = setting["Regex"];
  return regex(source.required_string(), source.where());
}

void Pattern::partition(std::string_view text,
                        const std::function<void(std::string_view, bool)>& visit) const {
  if (text.empty()) return;
  Search search(compiled_.get(), text, origin_);
  std::size_t visited = 0;
  std::size_t offset = 0;
  bool any_match = false;
  while (const auto match = search.from(offset)) {
    // An empty match that touches the previous match does not count.
    if (any_match && match->end == visited) {
      if (offset == text.size()) break;
      offset += utf8::first(text.substr(offset)).size;
      continue;
    }
    if (match->begin > visited) visit(text.substr(visited, match->begin - visited), false);
    visit(text.substr(match->begin, match->end - match->begin), true);
    visited = offset = match->end;
    any_match = true;
  }
  if (visited < text.size()) visit(text.substr(visited), false);
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  partition(text, [&](std::string_view part, bool is_match) { result += is_match ? replacement : part; });
  return result;
}

bool Pattern::occurs_in(std::string_view text) const {
  return Search(compiled_.get(), text, origin_).from(0).has_value();
}

}  // namespace moesaic
