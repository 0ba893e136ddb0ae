#include <moesaic/llm.h>

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/json.h"
#include "core/utf8.h"
#include "generate/input/chat_renderer.h"
#include "generate/run_batch.h"
#include "library/offline_model.h"
#include "server/openai/logprobs.h"
#include "server/openai/tokenizer_routes.h"

namespace moesaic {
namespace {

constexpr std::string_view kCompletionRoute = "/v1/completions";
constexpr std::string_view kChatRoute = "/v1/chat/completions";

// Callers know only LlmError.
template <typename Work>
auto translating_errors(Work work) {
  try {
    return work();
  } catch (const Error& fault) {
    throw LlmError(fault.what());
  }
}

std::string checked_text(std::string_view text, std::string_view name) {
  if (!utf8::is_valid(text)) fail("{} is not UTF-8", name);
  return std::string(text);
}

JsonView read_extra(const OfflineModel& offline, std::string_view route, const std::string& extra) {
  Json fields = extra.empty() ? Json::object() : parse_json(extra, "Sampling::extra");
  if (!fields.is_object()) fail("Sampling::extra must be a JSON object");
  for (const std::string name : {"n", "tools", "logprobs", "prompt_logprobs"}) {
    if (fields.contains(name) && (name != "tools" || route != kChatRoute))
      fail("Sampling::extra: a Completion has no room for `{}`; use Llm::post()", name);
  }
  fields["stream"] = true;
  return offline.reader.parse(route, to_text(fields));
}

void apply_sampling(const Sampling& sampling, GenerateParams& params) {
  if (sampling.max_tokens && params.max_tokens_field == "max_tokens") params.max_tokens = sampling.max_tokens;
  if (sampling.temperature) params.temperature = sampling.temperature;
  if (sampling.top_p) params.top_p = sampling.top_p;
  if (sampling.top_k) params.top_k = sampling.top_k;
  if (sampling.seed) params.seed = sampling.seed;
  if (!sampling.stop.empty()) params.stop.clear();
  for (const std::string& stop : sampling.stop) params.stop.push_back(checked_text(stop, "a stop string"));
}

void add_message(const ChatMessage& given, Chat& chat) {
  const auto checked = [](std::string_view text) { return checked_text(text, "a message"); };
  chat::Message message{.role = checked(given.role), .parts = {checked(given.content)}};
  for (const ToolCall& call : given.tool_calls) {
    message.calls.push_back({.name = checked(call.name), .fields = {{"id", checked(call.id)}}});
    set_call_arguments(message.calls.back(), checked(call.arguments), chat.memory);
  }
  if (!given.tool_call_id.empty()) message.fields["tool_call_id"] = checked(given.tool_call_id);
  chat.conversation.messages.push_back(std::move(message));
}

// Gathers one choice's outputs into the pieces that a caller sees, and into their whole.
class CompletionBuilder {
 public:
  CompletionBuilder(const PreparedRequest& request, const ReplyOptions& options, const Llm::OnPiece& on_piece)
      : options_(options),
        on_piece_(on_piece),
        is_chat_(request.tool_use.has_value()),
        piece_{.text = request.prompts.front().echo} {}

  // Returns whether the caller wants more.
  bool add(const ChoiceOutput& output) {
    if (output.token) piece_.tokens.push_back(output.token->token);
    if (is_chat_) {
      add_events(output.events);
    } else {
      piece_.text += output.raw_text;
    }
    if (const Finish* const finish = output.finish()) {
      piece_.finish_reason = finish->name();
    } else if (!whole_.tokens.empty() && piece_.tokens.size() < options_.stream_interval) {
      return true;
    }
    return emit_piece();
  }

  Completion take_whole() { return std::move(whole_); }

 private:
  void add_events(const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      if (const auto* start = std::get_if<BlockStart>(&event)) {
        call_ = {start->call_id, start->call_name, ""};
      } else if (const auto* delta = std::get_if<BlockDelta>(&event)) {
        if (delta->kind == BlockKind::Reasoning && options_.reasoning) piece_.reasoning += delta->text;
        if (delta->kind == BlockKind::Text) piece_.text += delta->text;
        if (delta->kind == BlockKind::ToolCall) call_.arguments += delta->text;
      } else if (const auto* end = std::get_if<BlockEnd>(&event); end && end->kind == BlockKind::ToolCall) {
        // Only a call that `tool_choice` names can break off here, since the parser holds back the others.
        if (end->broke_off) {
          piece_.text += call_.arguments;
        } else {
          piece_.tool_calls.push_back(std::exchange(call_, {}));
        }
      }
    }
  }

  bool emit_piece() {
    const Completion piece = std::exchange(piece_, {});
    whole_.text += piece.text;
    whole_.reasoning += piece.reasoning;
    whole_.tokens.insert(whole_.tokens.end(), piece.tokens.begin(), piece.tokens.end());
    whole_.tool_calls.insert(whole_.tool_calls.end(), piece.tool_calls.begin(), piece.tool_calls.end());
    whole_.finish_reason = piece.finish_reason;
    if (!on_piece_ || on_piece_(piece) || !piece.finish_reason.empty()) return true;
    whole_.finish_reason = "abort";
    return false;
  }

  const ReplyOptions& options_;
  const Llm::OnPiece& on_piece_;
  const bool is_chat_;
  Completion piece_;
  Completion whole_;
  ToolCall call_;  // the call whose block is open
};

Completion complete(Generator& generator, RequestReader::Settings settings, const Sampling& sampling,
                    const Llm::OnPiece& on_piece) {
  apply_sampling(sampling, settings.request.params);
  settings.request.reply_cost.is_streamed = true;
  const auto request = generator.inputs().prepare(std::move(settings.request));
  CompletionBuilder builder(*request, settings.reply, on_piece);
  run_request(generator, request, [&](const ChoiceOutput& output) { return builder.add(output); });
  return builder.take_whole();
}

std::vector<std::string> post_generations(OfflineModel& offline, std::string_view route,
                                          const std::vector<std::string>& bodies,
                                          const std::function<void()>& watch) {
  std::vector<std::string> replies(bodies.size());
  std::map<std::size_t, std::unique_ptr<ReplyEncoder>> encoders;
  const auto prepare = [&](std::size_t index) {
    const JsonView body = offline.reader.parse(route, bodies[index]);
    ProtocolRequest read =
        route == kChatRoute ? offline.reader.read_chat(body) : offline.reader.read_completion(body);
    if (read.request.reply_cost.is_streamed) fail("Llm::post() does not stream");
    auto request = offline.generator.inputs().prepare(std::move(read.request));
    encoders[index] = read.make_encoder(request);
    return request;
  };
  const auto encode = [&](std::size_t index, std::size_t choice, const ChoiceOutput& output) {
    TextBlocks no_events;
    encoders.at(index)->add(choice, output, no_events);
    return true;
  };
  const auto finish = [&](std::size_t index) {
    replies[index] = encoders.extract(index).mapped()->finish().take_joined();
  };
  run_batch(offline.generator, {bodies.size(), prepare, encode, finish, [&] {
                                  if (watch) watch();
                                  return true;
                                }});
  return replies;
}

std::string post_at_once(const OfflineModel& offline, std::string_view route, std::string_view text) {
  const ServerOptions& options = offline.settings.server_options;
  if (route == "/tokenize")
    return tokenize_reply(offline.reader.parse(route, text), offline.generator.inputs(), options);
  if (route == "/detokenize")
    return detokenize_reply(offline.reader.parse(route, text), offline.model, options);
  if (route != "/ping") fail("there is no route {:.200} that takes a POST", route);
  if (const auto failure = offline.model.engine().failure()) throw Error(*failure);
  return {};
}

}  // namespace

struct Llm::Parts : OfflineModel {
  using OfflineModel::OfflineModel;
};

Llm::Llm(const std::string& model, const std::vector<std::string>& flags)
    : parts_(translating_errors([&] { return std::make_unique<Parts>(model, flags); })) {}

Llm::Llm(Llm&& other) noexcept = default;
Llm& Llm::operator=(Llm&& other) noexcept = default;
Llm::~Llm() = default;

Completion Llm::generate(std::string_view prompt, const Sampling& sampling, const OnPiece& on_piece) const {
  return translating_errors([&] {
    auto settings =
        parts_->reader.read_completion_settings(read_extra(*parts_, kCompletionRoute, sampling.extra));
    settings.request.input = std::vector{Prompt{checked_text(prompt, "the prompt")}};
    return complete(parts_->generator, std::move(settings), sampling, on_piece);
  });
}

Completion Llm::chat(const std::vector<ChatMessage>& messages, const Sampling& sampling,
                     const OnPiece& on_piece) const {
  return translating_errors([&] {
    auto settings = parts_->reader.read_chat_settings(read_extra(*parts_, kChatRoute, sampling.extra));
    Chat& input = std::get<Chat>(settings.request.input);
    input.tools.streams_calls = false;
    for (const ChatMessage& message : messages) add_message(message, input);
    return complete(parts_->generator, std::move(settings), sampling, on_piece);
  });
}

Scores Llm::score(std::string_view text) const {
  return translating_errors([&] {
    const GenerateParams params{.max_tokens = 0, .echo = true, .prompt_logprobs = 0};
    const auto request = parts_->generator.inputs().prepare(
        {.input = std::vector{Prompt{checked_text(text, "the text")}}, .params = params});
    Scores scores{.tokens = request->prompts.front().tokens};
    run_request(parts_->generator, request, [&](const ChoiceOutput& output) {
      for (const ScoredToken& scored : output.prompt_logprobs)
        scores.logprobs.push_back(static_cast<float>(logprob_value(scored.logprob)));
      return true;
    });
    return scores;
  });
}

bool Llm::reset_prefix_cache() const { return parts_->reset_prefix_cache(); }

std::vector<std::string> Llm::post(const std::string& route, const std::vector<std::string>& bodies,
                                   const std::function<void()>& watch) const {
  return translating_errors([&] {
    if (route == kCompletionRoute || route == kChatRoute)
      return post_generations(*parts_, route, bodies, watch);
    std::vector<std::string> replies;
    for (const std::string& body : bodies) {
      if (watch) watch();
      replies.push_back(post_at_once(*parts_, route, body));
    }
    return replies;
  });
}

}  // namespace moesaic
