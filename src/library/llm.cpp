#include <moesaic/llm.h>

#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "cli/commands/serve.h"
#include "core/json.h"
#include "core/log.h"
#include "flags/parser/configure.h"
#include "flags/parser/flag.h"
#include "library/local_call.h"
#include "server/front_end.h"

namespace moesaic {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{100};
// Several times what a step takes, so that the scheduler always has some waiting.
constexpr std::size_t kMaxOpenCalls = 1024;

// Callers know only LlmError.
template <typename Work>
auto translating_errors(Work work) {
  try {
    return work();
  } catch (const Error& fault) {
    throw LlmError(fault.what());
  } catch (const Json::exception& fault) {  // text that is not UTF-8
    throw LlmError(fault.what());
  }
}

ServeSettings read_settings(const std::string& model, std::vector<std::string> words) {
  log::set_minimum_level(log::Level::Warning);
  ServeSettings settings;
  std::vector<FlagGroup> groups = settings.flags();
  for (FlagGroup& group : groups) {
    if (!group.needs_a_port) continue;
    group.verdict = FlagGroup::Verdict::NoEffect;
    group.finish = nullptr;
    for (Flag& flag : group.flags) flag.help = "the library opens no port, and logs no requests";
  }
  words.push_back("--model=" + model);
  configure(std::move(groups), words);
  ServerOptions& server = settings.server_options;
  check_server_options(server);
  if (settings.engine_options.parallel.has_other_nodes())
    fail("--data-parallel-size: the library runs on one node; for several, use `moesaic serve`");
  server.api_keys.clear();
  server.max_num_queued_reqs = server.max_num_queued_tokens = std::nullopt;
  server.served_names.push_back(model);
  return settings;
}

TextModel load(const ServeSettings& settings) {
  const std::filesystem::path folder = settings.source.folder();
  settings.check_sharding(folder);
  return settings.source.load(folder, settings.engine_options);
}

// A reply, or an event.
Json read_reply(std::string_view text) {
  Json reply = Json::parse(text);
  if (reply.contains("error")) throw LlmError(reply["error"].at("message").get<std::string>());
  return reply;
}

Json streamed_request(const Sampling& sampling) {
  Json body = sampling.extra.empty() ? Json::object() : parse_json(sampling.extra, "Sampling::extra");
  if (!body.is_object()) fail("Sampling::extra must be a JSON object");
  for (const char* name : {"n", "tools", "logprobs", "prompt_logprobs"}) {
    if (body.contains(name))
      fail("Sampling::extra: a Completion has no room for `{}`; use Llm::post()", name);
  }
  const auto set = [&](const char* name, const auto& value) {
    if (value) body[name] = *value;
  };
  set("max_tokens", sampling.max_tokens);
  set("temperature", sampling.temperature);
  set("top_p", sampling.top_p);
  set("top_k", sampling.top_k);
  set("seed", sampling.seed);
  if (!sampling.stop.empty()) body["stop"] = sampling.stop;
  body["stream"] = true;
  body["return_token_ids"] = true;
  return body;
}

template <typename Value>
Value field_or_empty(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? Value{} : found->get<Value>();
}

Completion piece_of(const Json& choice) {
  const auto delta = field_or_empty<Json>(choice, "delta");
  return {.text = field_or_empty<std::string>(choice, "text") + field_or_empty<std::string>(delta, "content"),
          .reasoning = field_or_empty<std::string>(delta, "reasoning"),
          .tokens = field_or_empty<std::vector<std::int32_t>>(choice, "token_ids"),
          .finish_reason = field_or_empty<std::string>(choice, "finish_reason")};
}

Completion follow_stream(Api& api, const char* route, const Json& body, const Llm::OnPiece& on_piece) {
  constexpr std::string_view kData = "data: ";
  LocalCall call(api, route, body.dump());
  Completion whole;
  for (bool last = false; !last;) {
    const std::optional<LocalCall::Part> part = call.take(kWatchInterval);
    if (!part) continue;
    if (part->status != 200) read_reply(part->bytes);
    last = part->last;
    for (const std::string& line : split(part->bytes, '\n')) {
      if (line.empty() || line == "data: [DONE]") continue;
      const Json event = read_reply(line.substr(kData.size()));
      if (event.at("choices").empty()) continue;
      const Completion piece = piece_of(event["choices"][0]);
      if (piece.tokens.empty() && piece.text.empty() && piece.finish_reason.empty()) continue;
      whole.text += piece.text;
      whole.reasoning += piece.reasoning;
      whole.tokens.insert(whole.tokens.end(), piece.tokens.begin(), piece.tokens.end());
      whole.finish_reason = piece.finish_reason;
      if (!on_piece || on_piece(piece) || !piece.finish_reason.empty()) continue;
      whole.finish_reason = "abort";
      return whole;
    }
  }
  return whole;
}

}  // namespace

// The library is a client of the server's own routes, so both take the same fields and give the same replies.
struct Llm::Parts {
  explicit Parts(ServeSettings given)
      : settings(std::move(given)),
        model(load(settings)),
        metrics(model, settings.source.name()),
        api(model, settings.server_options, {.names = settings.server_options.served_names}, metrics) {}

  const ServeSettings settings;
  TextModel model;
  Metrics metrics;
  Api api;
};

Llm::Llm(const std::string& model, const std::vector<std::string>& flags)
    : parts_(translating_errors([&] { return std::make_unique<Parts>(read_settings(model, flags)); })) {}

Llm::Llm(Llm&& other) noexcept = default;
Llm& Llm::operator=(Llm&& other) noexcept = default;
Llm::~Llm() = default;

Completion Llm::generate(std::string_view prompt, const Sampling& sampling, const OnPiece& on_piece) const {
  return translating_errors([&] {
    Json body = streamed_request(sampling);
    body["prompt"] = prompt;
    return follow_stream(parts_->api, "/v1/completions", body, on_piece);
  });
}

Completion Llm::chat(const std::vector<ChatMessage>& messages, const Sampling& sampling,
                     const OnPiece& on_piece) const {
  return translating_errors([&] {
    Json body = streamed_request(sampling);
    Json& list = body["messages"] = Json::array();
    for (const auto& [role, content] : messages) list.push_back({{"role", role}, {"content", content}});
    return follow_stream(parts_->api, "/v1/chat/completions", body, on_piece);
  });
}

Scores Llm::score(std::string_view text) const {
  return translating_errors([&] {
    const Json body = {
        {"prompt", text}, {"max_tokens", 0}, {"echo", true}, {"logprobs", 0}, {"return_token_ids", true}};
    Json choice = Json::parse(post("/v1/completions", {body.dump()}).front()).at("choices").at(0);
    Json& logprobs = choice.at("logprobs").at("token_logprobs");
    logprobs.erase(0);  // the first token has none
    return Scores{choice.at("prompt_token_ids"), logprobs};
  });
}

std::vector<std::string> Llm::post(const std::string& route, const std::vector<std::string>& bodies,
                                   const std::function<void()>& watch) const {
  std::vector<std::string> replies(bodies.size());
  std::deque<std::size_t> waiting(bodies.size());
  std::iota(waiting.begin(), waiting.end(), 0);
  std::map<std::size_t, LocalCall> open;
  std::size_t most_open = kMaxOpenCalls;  // fewer, while their samples would overfill the server's queue
  while (!waiting.empty() || !open.empty()) {
    for (; !waiting.empty() && open.size() < most_open; waiting.pop_front())
      open.try_emplace(waiting.front(), parts_->api, route, bodies[waiting.front()]);
    if (watch) watch();
    // It waits only for the oldest, but looks at all, so that a refusal is seen at once.
    std::chrono::milliseconds patience = kWatchInterval;
    for (auto call = open.begin(); call != open.end();) {
      std::optional<LocalCall::Part> part = call->second.take(std::exchange(patience, {}));
      if (!part) {
        ++call;
        continue;
      }
      const std::size_t index = call->first;
      call = open.erase(call);
      if (part->status == 503 && parts_->model.engine().healthy()) {
        waiting.push_front(index);
        most_open = std::max<std::size_t>(open.size(), 1);
        if (open.empty()) std::this_thread::sleep_for(kWatchInterval);
        continue;
      }
      if (part->status != 200) read_reply(part->bytes);
      if (part->bytes.starts_with("data:")) throw LlmError("Llm::post() does not stream");
      replies[index] = std::move(part->bytes);
      most_open = std::min(most_open + 1, kMaxOpenCalls);
    }
  }
  return replies;
}

}  // namespace moesaic
