#include "server/fields/unread_fields.h"

#include <algorithm>

#include "core/log.h"

namespace moesaic {
namespace {

// Clients choose the names, so the log must not grow with them.
constexpr std::size_t kMaxReportedFields = 256;

constexpr UnsupportedField kUnsupportedFields[] = {
    // vLLM's fields
    {"use_beam_search", "[false]"},
    {"prompt_embeds", "[]"},
    {"kv_transfer_params", "[{}]"},
    {"ec_transfer_params", "[{}]"},
    {"logits_processors", "[[]]"},
    {"logprob_token_ids", "[[]]"},
    {"repetition_detection", "[]"},
    {"watermarking", "[false]"},
    {"return_weight_versions", "[false]"},
    {"guided_whitespace_pattern", "[]"},
    // OpenAI's fields
    {"suffix", R"([""])"},
    {"functions", "[[]]"},
    {"function_call", R"(["none", "auto"])"},
    {"audio", "[]"},
    {"modalities", R"([["text"], []])"},
    {"verbosity", R"(["medium"])"},
    {"web_search_options", "[]"},
    {"moderation", "[]"},
};

constexpr UnsupportedField kUnsupportedOutputOptions[] = {
    {"whitespace_pattern", "[]"},
};

void reject_any(const JsonView& object, std::span<const UnsupportedField> unsupported) {
  for (const auto& [name, neutral_values] : unsupported) {
    const JsonView field = object[name];
    if (!field || field.is_one_of(neutral_values)) continue;
    const std::string_view listed = neutral_values.substr(1, neutral_values.size() - 2);
    field.reject(listed.empty() ? "is not supported"
                                : fmt::format("is not supported, other than as {}", listed));
  }
}

}  // namespace

void reject_unsupported_fields(const JsonView& request, std::span<const UnsupportedField> more) {
  reject_any(request, more);
  reject_any(request, kUnsupportedFields);
  reject_any(request["structured_outputs"], kUnsupportedOutputOptions);
  const int samples = request["n"].integer(0).value_or(1);
  if (request["best_of"].integer(1).value_or(1) > std::max(samples, 1))
    request["best_of"].reject("is not supported above `n`");
}

void UnknownFieldLog::report(std::string_view route, const JsonView& request) {
  report_keys(route, request, request_fields(route));
}

void UnknownFieldLog::report_keys(std::string_view route, const JsonView& object, const KnownFields& known) {
  for (const std::string& key : object.keys()) {
    const JsonView field = object[key];
    if (const auto found = std::ranges::find(known, key, &KnownField::name); found != known.end()) {
      if (!found->members.empty() && field.is_object()) report_keys(route, field, found->members);
      continue;
    }
    const std::lock_guard lock(mutex_);
    if (reported_.size() == kMaxReportedFields) return;
    const std::string name = fmt::format("{:?} of {}", fmt::format("{:.100}", field.path()), route);
    if (!field || !reported_.insert(name).second) continue;
    log::warning("The request field {} has no effect", name);
    if (reported_.size() == kMaxReportedFields)
      log::warning("{} request fields have had no effect; further ones are not logged", kMaxReportedFields);
  }
}

}  // namespace moesaic
