#include "generate/generator.h"

#include <limits>
#include <utility>

#include "core/log.h"
#include "generate/request_memory.h"

namespace moesaic {
namespace {

// These threads sleep nearly always. A pool has several, so that one request does not delay the rest.
constexpr int kOutputThreads = 4;
// A request is large if it takes this much of the memory budget, or has many choices: the estimate for a
// stream leaves out its events, which grow with the choices.
constexpr std::size_t kLargeRequestBytes = 1 << 20;
constexpr std::size_t kManyChoices = 16;

void log_request(const PreparedRequest& request, const Tokenizer& tokenizer,
                 std::optional<int> max_characters) {
  const SamplingParams& sampling = request.common.sampling;
  for (const PreparedPrompt& prompt : request.prompts) {
    const std::string text = fmt::format("{:.{}}", tokenizer.decode(prompt.tokens, false),
                                         max_characters.value_or(std::numeric_limits<int>::max()));
    log::info(
        "Received request {:?}: prompt {:?}, n {}, temperature {}, top_p {}, top_k {}, min_p {}, "
        "max_tokens {}",
        request.id, text, request.samples, sampling.temperature, sampling.top_p, sampling.top_k,
        sampling.min_p, prompt.max_tokens);
  }
}

}  // namespace

Generator::Generator(TextModel& model, GeneratorOptions options, StatLogger* stats)
    : model_(model),
      options_(std::move(options)),
      stats_(stats ? *stats : no_stats_),
      inputs_(model, options_),
      compiler_(model.tokenizer()),
      admission_(options_),
      small_output_(kOutputThreads),
      large_output_(kOutputThreads, TaskPool::Priority::Lowest),
      compile_queue_([this](const GrammarSource& source) { return compiler_.compile(source); }) {}

std::shared_ptr<Generation> Generator::admit(std::shared_ptr<const PreparedRequest> request,
                                             std::shared_ptr<EventSink> sink) {
  const std::size_t reply_bytes = request_memory::of_reply(*request);
  Generation::Admitted admitted{
      .ticket = admission_.admit(request->choice_count(), request->prompt_tokens() * request->samples),
      .account = MemoryAccount::current(),
      .memory = MemoryLease(request_memory::of_choices(*request) + reply_bytes),
      .prepaid_reply_bytes = reply_bytes};
  if (options_.log_requests) log_request(*request, model_.tokenizer(), options_.max_log_len);

  const bool is_large =
      admitted.memory.bytes() > kLargeRequestBytes || request->choice_count() >= kManyChoices;
  const Generation::Context context{model_,    options_,       inputs_.reply_format(),
                                    compiler_, compile_queue_, stats_};
  return std::make_shared<Generation>(std::move(request), std::move(sink), context,
                                      (is_large ? large_output_ : small_output_).make_strand(),
                                      std::move(admitted));
}

}  // namespace moesaic
