#include "flags/tables/engine_flags.h"

#include <algorithm>
#include <array>
#include <memory>

#include "core/error.h"
#include "core/json_view.h"
#include "core/log.h"
#include "flags/parser/dotted_keys.h"
#include "flags/parser/flag_values.h"
#include "sched/scheduler_limits.h"
#include "sched/speculation/ngram_drafter.h"

namespace moesaic {
namespace {

// These are vLLM's other drafters. Replies are the same without them.
constexpr std::array<std::string_view, 12> kMissingMethods{
    "custom_class", "dflash", "dfly",   "double_forward", "draft_model",    "dspark",
    "eagle",        "eagle3", "medusa", "mlp_speculator", "single_forward", "suffix"};

std::string method_of(const JsonView& config) {
  if (auto method = config["method"].string()) return std::move(*method);
  const auto model = config["model"].string();
  if (!model) return "mtp";
  return *model == "ngram" || *model == "[ngram]" ? "ngram" : "draft_model";
}

// Either length stands in for the other.
void read_lookup_lengths(const JsonView& config, SpeculationOptions& options) {
  const auto shortest = config["prompt_lookup_min"].integer(1, kMaxNgramLookup);
  const auto longest = config["prompt_lookup_max"].integer(shortest.value_or(1), kMaxNgramLookup);
  options.lookup_min = shortest.value_or(longest.value_or(options.lookup_min));
  options.lookup_max = longest.value_or(options.lookup_min);
}

void report_unused_keys(const JsonView& config, const SpeculationOptions& options) {
  const bool ngram = options.method == SpeculationOptions::Method::Ngram;
  for (const std::string& key : config.keys()) {
    if (key == "method" || key == "num_speculative_tokens" || (key == "model" && !config["method"])) continue;
    if (ngram && (key == "prompt_lookup_min" || key == "prompt_lookup_max")) continue;
    report_no_effect("--speculative-config key " + key,
                     ngram ? "drafts are looked up in the sequence" : "the checkpoint's own layer drafts");
  }
}

// `usual` is what the command does without --speculative-config.
std::optional<SpeculationOptions> read_speculation(const JsonView& config,
                                                   std::optional<SpeculationOptions> usual) {
  const std::string method = method_of(config);
  const int tokens = config["num_speculative_tokens"].integer(1).value_or(1);
  if (const JsonView rule = config["rejection_sample_method"];
      rule && rule.is_one_of(R"(["synthetic", "fly"])")) {
    rule.reject("is not supported: a draft is kept only if the model would have chosen it");
  }
  if (std::ranges::count(kMissingMethods, method) > 0) {
    report_no_effect("--speculative-config",
                     fmt::format("there is no {} drafter, so {}", method,
                                 usual ? "moesaic drafts as it does by default" : "speculation is off"));
    return usual;
  }

  SpeculationOptions options{.tokens = std::min(tokens, kMaxDraftTokens)};
  if (method == "ngram" || method == "ngram_gpu") {
    options.method = SpeculationOptions::Method::Ngram;
    read_lookup_lengths(config, options);
  } else if (method != "mtp" && !method.ends_with("_mtp")) {
    fail("the method '{}' is not supported; mtp, any *_mtp and ngram are", method);
  }
  if (tokens > options.tokens) {
    log::warning("--speculative-config: drafting {} tokens, which is the maximum, not {}", options.tokens,
                 tokens);
  }
  report_unused_keys(config, options);
  return options;
}

}  // namespace

FlagGroup speculation_flags(std::optional<SpeculationOptions>& speculation) {
  const auto config = std::make_shared<std::string>("{}");
  const auto shorthand = [&](const char* name, const char* value_name, const char* key) {
    return Flag{name, value_name, fmt::format("The same as its key {}", key), [=](const std::string& text) {
                  if (JsonView::parse(*config, "the value")[key])
                    fail("--speculative-config also gives {}", key);
                  *config = merge_dotted_keys({{key, text}}, *config);
                }};
  };
  const auto enabled = std::make_shared<std::optional<bool>>();
  const auto finish = [config, enabled, &speculation] {
    const JsonView keys = JsonView::parse(*config, "the value");
    if (*enabled) speculation = **enabled ? std::optional(SpeculationOptions::adaptive()) : std::nullopt;
    if (keys.keys().empty()) return;
    if (*enabled == false) fail("--no-speculation and --speculative-config contradict each other; give one");
    try {
      speculation = read_speculation(keys, speculation);
    } catch (const Error& fault) {
      fail("--speculative-config: {}", fault.what());
    }
  };
  return {
      "Speculation",
      {
          {"--speculation", "",
           "Draft tokens where that is measured to be faster (default: on, except in bench and eval)",
           [enabled](const std::string& text) { *enabled = text == "true"; }, Flag::Form::Toggle},
          {"-sc,--speculative-config", "JSON",
           R"(Draft a fixed number of tokens instead, as with {"method": "mtp", "num_speculative_tokens": 1})",
           [config](const std::string& text) { *config = parse_json_object(text); }, Flag::Form::JsonText},
          shorthand("--spec-method", "NAME", "method"),
          shorthand("--spec-model", "NAME", "model"),
          shorthand("--spec-tokens", "N", "num_speculative_tokens"),
      },
      finish};
}

}  // namespace moesaic
