#include "fuzz/fuzzing.h"
#include "server/openai/request_reader.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {
namespace {

struct Reader {
  const std::filesystem::path folder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
  const TextModel model{folder, folder, {.max_model_len = 1024, .threads = 1}, {}, {}};
  const ServerOptions options{.tool_call_parser = "hermes", .enable_auto_tool_choice = true};
  const ReplyFormat format{model.tokenizer(), "qwen3", "hermes"};
  const ChatRenderer renderer{model, options};
  const RequestReader requests{model, options, renderer, format};
};

}  // namespace

// The body of a request, as far as the engine's request and the text that XGrammar would get.
void fuzz(std::string_view input) {
  static const Reader reader;
  const Field body = Field::parse(input, "the request body");
  const GenerationRequest request =
      reader.requests.read(body["messages"] ? Endpoint::Chat : Endpoint::Completions, body, {});
  for (const TokenId token : request.engine_request(request.choice_count() - 1, reader.format).prompt)
    require(token >= 0 && token < reader.model.info().vocabulary_size);
  if (request.grammar_spec) grammar_source(*request.grammar_spec);
}

}  // namespace moesaic
