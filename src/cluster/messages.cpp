#include "cluster/messages.h"

#include <type_traits>

#include "cluster/control/wire.h"

// A structured binding names every field of a type from elsewhere, so that a new one cannot be forgotten
// here.
namespace moesaic {

template <typename Archive>
void serialize(Archive& archive, SamplingParams& params) {
  auto& [temperature, min_p, top_k, top_p] = params;
  archive(temperature, min_p, top_k, top_p);
}

template <typename Archive>
void serialize(Archive& archive, Penalties& penalties) {
  auto& [repetition, presence, frequency] = penalties;
  archive(repetition, presence, frequency);
}

template <typename Archive>
void serialize(Archive& archive, Request& request) {
  auto& [prompt, sampling, seed, max_tokens, stop_tokens, logprobs, prompt_logprobs, penalties, logit_bias,
         allowed_tokens, bad_words, min_tokens, constraint, constraint_recipe, forcer, thinking_budget,
         priority, cache_salt, group] = request;
  archive(prompt, sampling, seed, max_tokens, stop_tokens, logprobs, prompt_logprobs, penalties, logit_bias,
          allowed_tokens, bad_words, min_tokens, priority, cache_salt, group);
}

template <typename Archive>
void serialize(Archive& archive, TokenLogprob& alternative) {
  auto& [token, logprob] = alternative;
  archive(token, logprob);
}

template <typename Archive>
void serialize(Archive& archive, ScoredToken& scored) {
  auto& [token, logprob, rank, top] = scored;
  archive(token, logprob, rank, top);
}

template <typename Archive>
void serialize(Archive& archive, RequestUpdate& update) {
  auto& [id, prompt_logprobs, tokens, finish, error, scheduled, cached_tokens, replica, step] = update;
  archive(id, prompt_logprobs, tokens, finish, error, scheduled, cached_tokens);
}

template <typename Archive>
void serialize(Archive& archive, SchedulerStats& stats) {
  static_assert(std::has_unique_object_representations_v<SchedulerStats>);
  archive(cereal::binary_data(&stats, sizeof(stats)));
}

template <typename Archive>
void serialize(Archive& archive, StepOutput& output) {
  auto& [replica, updates, stats, reset] = output;
  archive(replica, updates, stats, reset);
}

template <typename Archive>
void serialize(Archive& archive, Tool& tool) {
  auto& [name, parameters, strict] = tool;
  archive(name, parameters, strict);
}

template <typename Archive>
void serialize(Archive& archive, ToolUse& use) {
  auto& [choice, tools, parallel_calls, grammar, format, earlier_calls, streams, reasoning_end] = use;
  archive(choice, tools, parallel_calls, grammar, format, earlier_calls, streams, reasoning_end);
}

template <typename Archive>
void serialize(Archive& archive, GrammarSpec::Alternative& alternative) {
  auto& [kind, field] = alternative;
  archive(kind, field);
}

template <typename Archive>
void serialize(Archive& archive, GrammarSpec& spec) {
  auto& [kind, field, text, choices, tool_use, alternative, disable_any_whitespace,
         disable_additional_properties] = spec;
  archive(kind, field, text, choices, tool_use, alternative, disable_any_whitespace,
          disable_additional_properties);
}

template <typename Archive>
void serialize(Archive& archive, ConstraintOptions& options) {
  auto& [end_tokens, reasoning_end, other_reasoning_end, call_starts, reasoning_start] = options;
  archive(end_tokens, reasoning_end, other_reasoning_end, call_starts, reasoning_start);
}

template <typename Archive>
void serialize(Archive& archive, ReasoningParser::Rules& rules) {
  auto& [openers, closers, needs_opener, call_starts, free_calls] = rules;
  archive(openers, closers, needs_opener, call_starts, free_calls);
}

template <typename Archive>
void serialize(Archive& archive, HarmonyBudget& harmony) {
  auto& [tool_use, is_open] = harmony;
  archive(tool_use, is_open);
}

template <typename Archive>
void serialize(Archive& archive, ThinkingBudget& budget) {
  auto& [tokens, closers, marker_tokens, rules, harmony] = budget;
  archive(tokens, closers, marker_tokens, rules, harmony);
}

}  // namespace moesaic

namespace moesaic::message {

void serialize(auto& archive, Kernels& kernels) { archive(kernels.name, kernels.digest); }
void serialize(auto& archive, Loaded& loaded) { archive(loaded.max_model_len, loaded.kv_blocks); }
void serialize(auto& archive, Wake& wake) { archive(wake.round); }
void serialize(auto& archive, Experts& experts) { archive(experts.counts); }
void serialize(auto& archive, AbortRequest& aborted) { archive(aborted.replica, aborted.id); }
void serialize(auto& archive, ResetPrefixCache& reset) { archive(reset.replica, reset.id); }
void serialize(auto& archive, Output& output) { archive(output.output, output.sent); }
void serialize(auto& archive, AddRequest& added) {
  archive(added.replica, added.id, added.request, added.constraint, added.grammar, added.thinking_budget);
}

std::string encode(const Any& message) { return wire::encode(message); }

Any decode(std::string_view bytes) { return wire::decode<Any>(bytes); }

}  // namespace moesaic::message
