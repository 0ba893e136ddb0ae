#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "core/threads/task_pool.h"
#include "generate/admission.h"
#include "generate/text_model.h"
#include "server/field.h"
#include "server/http/api_keys.h"
#include "server/http/http.h"
#include "server/metrics/metrics.h"
#include "server/openai/chat_prompt.h"
#include "server/openai/plain_replies.h"
#include "server/openai/request_reader.h"
#include "server/openai/unread_fields.h"
#include "server/options.h"
#include "text/grammar/compile_queue.h"
#include "text/grammar/grammar_compiler.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

// The routes of docs/http-api.md. Destroying it waits for the open requests, so disconnect their clients
// first.
class Api {
 public:
  // The references must outlive this object.
  Api(TextModel& model, const ServerOptions& options, ModelCard card, Metrics& metrics);

  // These two make an HttpHandler.
  bool wants_body(HttpRequest& request) const;
  void handle(HttpRequest request, const std::shared_ptr<HttpResponder>& responder);

 private:
  struct Call {
    HttpRequest request;
    std::shared_ptr<HttpResponder> responder;
  };
  struct Route;
  struct Accepted;

  static std::span<const Route> routes();
  std::string_view path_of(const HttpRequest& request) const;
  const HttpRequest::Access& access_of(HttpRequest& request) const;
  bool needs_no_api_key(const HttpRequest& request) const;
  const Route* find_route(const HttpRequest& request) const;
  void route(Call call);
  TaskPool& intake_for(const HttpRequest& request);
  // Parses the body, and frees its text.
  Field read_body(HttpRequest& request);
  std::size_t max_tokenize_tokens() const;
  void check_engine() const;

  void health(Call& call);
  void version(Call& call);
  void load(Call& call);
  void metrics(Call& call);
  void expert_load(Call& call);
  void models(Call& call);
  void tokenizer_info(Call& call);
  // These free a request's memory before they answer, since its client may send the next at once.
  void tokenize(Call& call);
  void detokenize(Call& call);
  HttpResponse tokenized(HttpRequest request);
  HttpResponse detokenized(HttpRequest request);
  void completions(Call& call) { generate(Endpoint::Completions, call); }
  void chat_completions(Call& call) { generate(Endpoint::Chat, call); }
  void generate(Endpoint endpoint, Call& call);
  void compile_and_start(Accepted accepted, GrammarSource source);
  void start(Accepted accepted);

  TextModel& model_;
  const ServerOptions& options_;
  const ModelCard card_;
  Metrics& metrics_;
  const ApiKeys keys_;
  const ApiKeys metrics_keys_;
  const std::optional<HttpResponse> tokenizer_info_;
  const ReplyFormat format_;
  const ChatRenderer renderer_;
  const RequestReader reader_;
  const GrammarCompiler compiler_;
  Admission admission_;
  UnknownFieldLog unknown_fields_;
  std::atomic<std::uint64_t> last_group_{0};
  // Separate pools, so that long prompts cannot hold up the streams, nor new grammars the other requests, nor
  // large requests the small ones. Each feeds those above it, and so is drained before them.
  TaskPool small_output_;
  TaskPool large_output_;
  CompileQueue grammars_;
  TaskPool small_intake_;
  TaskPool medium_intake_;
  TaskPool large_intake_;
  TaskPool huge_intake_;
};

}  // namespace moesaic
