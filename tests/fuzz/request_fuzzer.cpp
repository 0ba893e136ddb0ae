#include "fuzz/fuzzing.h"
#include "generate/input/input_processor.h"
#include "server/openai/request_reader.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {
namespace {

struct Reader {
  const std::filesystem::path folder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
  const TextModel model{folder, folder, {.max_model_len = 1024, .threads = 1}, {}, {}};
  const ServerOptions options{
      .served_names = {"model"},
      .generator = {
          .reasoning_parser = "qwen3", .tool_call_parser = "hermes", .enable_auto_tool_choice = true}};
  const RequestReader requests{model, options};
  const InputProcessor inputs{model, options.generator};
};

}  // namespace

// The input is the body of a request, which is processed as far as the engine's request and the text that
// XGrammar would get.
void fuzz(std::string_view input) {
  static const Reader reader;
  const JsonView body = JsonView::parse(input, "the request body");
  ProtocolRequest read =
      body["messages"] ? reader.requests.read_chat(body) : reader.requests.read_completion(body);
  const auto request = reader.inputs.prepare(std::move(read.request));
  const Request last =
      request->engine_request(request->choice_count() - 1, reader.inputs.reply_format(), nullptr);
  for (const TokenId token : last.prompt) require(token >= 0 && token < reader.model.info().vocabulary_size);
  if (request->grammar_spec) grammar_source(*request->grammar_spec);
}

}  // namespace moesaic
