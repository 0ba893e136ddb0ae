#include "library/python_llm.h"

#include <algorithm>
#include <utility>

#include "generate/run_batch.h"
#include "library/offline_model.h"
#include "server/openai/logprobs.h"

namespace moesaic::python {
namespace {

// A prompt token has its true rank. A sampled token has a rank only if it is among the alternatives.
PositionLogprobs logprobs_of(const ScoredToken& scored, bool is_in_prompt, const Tokenizer& tokenizer) {
  PositionLogprobs entries;
  const auto add = [&](TokenId token, float logprob, std::optional<int> rank) {
    entries.emplace_back(token, logprob_value(logprob), rank, token_label(tokenizer, token));
  };
  if (is_in_prompt) add(scored.token, scored.logprob, scored.rank);
  int rank = 0;
  for (const TokenLogprob& other : scored.top) add(other.token, other.logprob, ++rank);
  if (!is_in_prompt && std::ranges::count(scored.top, scored.token, &TokenLogprob::token) == 0)
    add(scored.token, scored.logprob, std::nullopt);
  return entries;
}

RequestResult begin_result(const PreparedRequest& request, const Tokenizer& tokenizer) {
  RequestResult result{.id = request.id, .prompt_token_ids = request.prompts.front().tokens};
  if (request.tool_use) result.prompt = tokenizer.decode(result.prompt_token_ids, false);
  if (request.common.prompt_logprobs) result.prompt_logprobs.emplace();
  ChoiceResult blank;
  if (request.common.logprobs) blank.logprobs.emplace();
  result.choices.assign(request.choice_count(), blank);
  return result;
}

// A call comes whole, within one output.
void add_events(const ChoiceOutput& output, ChoiceResult& choice) {
  BlockJoiner joiner;
  joiner.add(output.events);
  const ReplyDelta parts = joiner.take();
  choice.reasoning += parts.reasoning;
  choice.content += parts.content;
  for (const ToolCallDelta& call : parts.tool_calls)
    choice.tool_calls.emplace_back(call.id, call.name, call.arguments);
  if (const Finish* const finish = output.finish()) {
    choice.finish_reason = Finish{.reason = finish->reason}.name();  // vLLM's `LLM` never says "tool_calls".
    choice.stop_reason = finish->stop_reason;
  }
}

void add_output(const ChoiceOutput& output, std::size_t index, const Tokenizer& tokenizer,
                RequestResult& result) {
  if (index == 0) {
    for (const ScoredToken& scored : output.prompt_logprobs)
      result.prompt_logprobs->push_back(logprobs_of(scored, true, tokenizer));
  }
  ChoiceResult& choice = result.choices[index];
  choice.text += output.raw_text;
  add_events(output, choice);
  if (!output.token) return;
  choice.token_ids.push_back(output.token->token);
  if (choice.logprobs) choice.logprobs->push_back(logprobs_of(*output.token, false, tokenizer));
}

std::vector<RequestResult> run_all(OfflineModel& offline, const std::vector<std::string>& bodies,
                                   const std::function<GenerateRequest(const std::string& body)>& read,
                                   const Llm::Progress& progress) {
  const Tokenizer& tokenizer = offline.model.tokenizer();
  std::vector<RequestResult> results(bodies.size());
  std::size_t finished = 0;
  const auto prepare = [&](std::size_t index) {
    GenerateRequest request = read(bodies[index]);
    request.params.clips_max_tokens = true;
    auto prepared = offline.generator.inputs().prepare(std::move(request));
    results[index] = begin_result(*prepared, tokenizer);
    return prepared;
  };
  const auto gather = [&](std::size_t index, std::size_t choice, const ChoiceOutput& output) {
    add_output(output, choice, tokenizer, results[index]);
    return true;
  };
  const auto watch = [&] {
    progress(finished);
    return true;
  };
  run_batch(offline.generator, {bodies.size(), prepare, gather, [&](std::size_t) { ++finished; }, watch});
  progress(finished);
  return results;
}

}  // namespace

Llm::Llm(const std::string& model, const std::vector<std::string>& flags)
    : offline_(std::make_unique<OfflineModel>(model, flags)) {}

Llm::~Llm() = default;

int Llm::max_model_len() const { return offline_->model.info().max_model_len; }

bool Llm::reset_prefix_cache() const { return offline_->reset_prefix_cache(); }

std::vector<RequestResult> Llm::generate(const std::vector<std::string>& bodies,
                                         const Progress& progress) const {
  const RequestReader& reader = offline_->reader;
  const auto read = [&](const std::string& body) {
    GenerateRequest request = reader.read_completion(reader.parse("/v1/completions", body)).request;
    // The route refuses an empty text, but vLLM's `LLM` continues the BOS that the tokenizer gives it.
    auto& content = std::get<std::vector<Prompt>>(request.input).front().content;
    if (const auto* text = std::get_if<std::string>(&content); text && text->empty())
      content = offline_->generator.inputs().tokenize(std::string_view());
    return request;
  };
  return run_all(*offline_, bodies, read, progress);
}

std::vector<RequestResult> Llm::chat(const std::vector<std::string>& bodies, const Progress& progress) const {
  const RequestReader& reader = offline_->reader;
  const auto read = [&](const std::string& body) {
    GenerateRequest request = reader.read_chat(reader.parse("/v1/chat/completions", body)).request;
    std::get<Chat>(request.input).tools.parse_only = true;
    return request;
  };
  return run_all(*offline_, bodies, read, progress);
}

}  // namespace moesaic::python
