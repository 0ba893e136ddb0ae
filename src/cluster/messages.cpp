#include "cluster/messages.h"

#include <algorithm>
#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/chrono.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

#include "core/error.h"

namespace moesaic::message {

// Reads what cereal's binary archive writes. Unlike its own reader, it does not take a length on trust.
class Reader : public cereal::InputArchive<Reader, cereal::AllowEmptyClassElision> {
 public:
  explicit Reader(std::string_view bytes) : InputArchive(this), rest_(bytes) {}

  void expect(std::size_t bytes) const {
    if (bytes > rest_.size()) fail("it ends too soon");
  }
  void read(void* to, std::size_t bytes) {
    expect(bytes);
    rest_.remove_prefix(rest_.copy(static_cast<char*>(to), bytes));
  }
  bool finished() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

template <typename Number>
  requires std::is_arithmetic_v<Number>
void load(Reader& reader, Number& number) {
  std::conditional_t<std::is_same_v<Number, bool>, std::uint8_t, Number> stored{};
  reader.read(&stored, sizeof(stored));
  number = static_cast<Number>(stored);
}

template <typename T>
void load(Reader& reader, cereal::BinaryData<T>& data) {
  reader.read(data.data, data.size);
}

template <typename T>
void serialize(Reader& reader, cereal::NameValuePair<T>& named) {
  reader(named.value);
}

template <typename T>
void serialize(Reader& reader, cereal::SizeTag<T>& length) {
  reader(length.size);
  reader.expect(length.size);  // every element takes a byte or more
}

}  // namespace moesaic::message

template <>
struct cereal::traits::detail::get_output_from_input<moesaic::message::Reader> {
  using type = BinaryOutputArchive;
};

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
         allowed_tokens, bad_words, min_tokens, constraint, constraint_recipe, priority, cache_salt, group] =
      request;
  archive(prompt, sampling, seed, max_tokens, stop_tokens, logprobs, prompt_logprobs, penalties, logit_bias,
          allowed_tokens, bad_words, min_tokens, priority, cache_salt, group);
}

template <typename Archive>
void serialize(Archive& archive, SampledToken& sampled) {
  auto& [token, logprob, rank, top_count, top] = sampled;
  archive(token, logprob, rank, top_count);
  if (top_count < 0 || top_count > kMaxTopLogprobs) fail("a token has {} alternatives", top_count);
  archive(cereal::binary_data(top.data(), static_cast<std::size_t>(top_count) * sizeof(TokenLogprob)));
}

template <typename Archive>
void serialize(Archive& archive, RequestUpdate& update) {
  auto& [prompt_logprobs, tokens, finish, error, scheduled, cached_tokens, replica] = update;
  archive(prompt_logprobs, tokens, finish, error, cached_tokens, replica);
}

template <typename Archive>
void serialize(Archive& archive, EngineClient::Load& load) {
  auto& [running, waiting, used_kv_blocks, total_kv_blocks, preemptions, steps, prefix_queries, prefix_hits,
         drafts, draft_tokens, accepted_tokens, accepted_by_position] = load;
  archive(running, waiting, used_kv_blocks, total_kv_blocks, preemptions, steps, prefix_queries, prefix_hits,
          drafts, draft_tokens, accepted_tokens, accepted_by_position);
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

}  // namespace moesaic

namespace moesaic::message {

void serialize(auto& archive, Kernels& kernels) { archive(kernels.name, kernels.digest); }
void serialize(auto& archive, Loaded& loaded) { archive(loaded.max_model_len); }
void serialize(auto& archive, Wake& wake) { archive(wake.round); }
void serialize(auto& archive, Experts& experts) { archive(experts.counts); }
void serialize(auto& archive, Cancel& cancel) { archive(cancel.replica, cancel.id); }
void serialize(auto& archive, Update& update) { archive(update.id, update.update, update.since_scheduled); }
void serialize(auto& archive, Load& report) { archive(report.replica, report.load); }
void serialize(auto& archive, Submit& submit) {
  archive(submit.replica, submit.id, submit.request, submit.constraint, submit.grammar);
}

std::string encode(const Any& message) {
  std::ostringstream bytes;
  cereal::BinaryOutputArchive{bytes}(message);
  return std::move(bytes).str();
}

Any decode(std::string_view bytes) {
  try {
    Any message;
    Reader reader(bytes);
    reader(message);
    if (!reader.finished()) fail("it goes on after its end");
    return message;
  } catch (const std::runtime_error& fault) {
    fail("a message from another node is malformed: {}", fault.what());
  }
}

}  // namespace moesaic::message
