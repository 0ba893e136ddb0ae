#include "cli/chat/remote_chat_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/json_view.h"
#include "core/text.h"

namespace moesaic {
namespace {

constexpr std::string_view kChatRoute = "/v1/chat/completions";
constexpr std::size_t kMaxEventBytes = std::size_t{16} << 20;

[[noreturn]] void throw_refusal(const ApiClient::Reply& reply) {
  const std::string message = reply.refusal();
  // moesaic, vLLM and OpenAI all use these words.
  if (message.find("maximum context length") != std::string::npos) throw ContextFull(message);
  throw Error(message);
}

// Reads the server-sent events of one chat completion, each of which has its data on one line.
class CompletionStream {
 public:
  CompletionStream(const std::string& url, const ChatModel::Show& show) : url_(url), show_(show) {}

  void push(std::string_view bytes) {
    for (const char byte : bytes) {
      if (byte == '\n') {
        read_line(std::exchange(line_, {}));
      } else {
        line_ += byte;
      }
    }
    if (line_.size() > kMaxEventBytes) fail("{}: an event is over {} bytes", url_, kMaxEventBytes);
  }

  // The reason stays Stopped until the server has finished the reply.
  const ChatModel::Ending& ending() const { return ending_; }

 private:
  using Reason = ChatModel::Ending::Reason;

  void read_line(std::string_view line) {
    constexpr std::string_view kField = "data:";
    if (!line.starts_with(kField)) return;
    const std::string_view data = trim(line.substr(kField.size()));
    if (data.empty() || data == "[DONE]") return;
    try {
      const JsonView chunk = JsonView::parse(data, url_ + ": an event");
      if (chunk["error"]) fail("{}: the server failed: {}", url_, server_error_message(data));
      read_chunk(chunk);
    } catch (const JsonError& fault) {
      fail("{}: an event is not part of a chat completion: {}", url_, fault.what());
    }
  }

  void read_chunk(const JsonView& chunk) {
    if (const auto tokens = chunk["usage"]["completion_tokens"].integer(0)) ending_.tokens = *tokens;
    for (const JsonView& choice : chunk["choices"].items()) {
      const JsonView delta = choice["delta"];
      show_part(BlockKind::Reasoning, delta[delta["reasoning"] ? "reasoning" : "reasoning_content"]);
      show_part(BlockKind::Text, delta["content"]);
      const std::optional<std::string> reason = choice["finish_reason"].string();
      if (reason == "abort" || reason == "error")
        fail("{}: the server ended the reply with '{}'", url_, *reason);
      if (reason) ending_.reason = reason == "length" ? Reason::CutOff : Reason::Finished;
    }
  }

  // A server passes on the line breaks that stood around the model's own tags, and the chat adds its own.
  void show_part(BlockKind kind, const JsonView& field) {
    std::string text = field.string().value_or("");
    if (kind != shown_kind_ && (shown_kind_ || kind == BlockKind::Reasoning))
      text.erase(0, text.find_first_not_of('\n'));
    if (text.empty()) return;
    if (std::exchange(shown_kind_, kind) == kind) text.insert(0, held_line_breaks_, '\n');
    held_line_breaks_ = kind == BlockKind::Reasoning ? text.size() - (text.find_last_not_of('\n') + 1) : 0;
    text.resize(text.size() - held_line_breaks_);
    if (!text.empty()) show_(kind, text);
  }

  const std::string& url_;
  const ChatModel::Show& show_;
  std::string line_;
  std::optional<BlockKind> shown_kind_;
  std::size_t held_line_breaks_ = 0;
  ChatModel::Ending ending_;
};

}  // namespace

RemoteChatModel::RemoteChatModel(std::string_view url, const RemoteOptions& options, GenerateParams params)
    : client_(url, options), params_(std::move(params)), name_(choose_name(options.name)) {}

std::string RemoteChatModel::choose_name(const std::optional<std::string>& given) {
  if (!given) return client_.first_model();
  // Not every server lists all that it serves, so only the address and the key are checked.
  const ApiClient::Reply reply = client_.exchange(ApiClient::kModelsRoute);
  if (reply.wants_key()) throw_refusal(reply);
  return *given;
}

Json RemoteChatModel::request_for(const std::vector<ChatTurn>& turns) const {
  Json request;
  request["model"] = name_;
  for (const ChatTurn& turn : turns) {
    Json& message = request["messages"].emplace_back();
    message["role"] = turn.role;
    message["content"] = turn.text;
  }
  return request;
}

// /tokenize is vLLM's route, so other servers and some proxies lack it.
std::optional<ChatModel::PromptSize> RemoteChatModel::measure(const std::vector<ChatTurn>& turns,
                                                              const GoesOn& goes_on) {
  const ApiClient::Reply reply =
      client_.exchange("/tokenize", to_text(request_for(turns)), {.goes_on = goes_on});
  if (!reply.ok()) return std::nullopt;
  try {
    const JsonView size = JsonView::parse(reply.body, "its body");
    return PromptSize{*size["count"].required().integer(0), *size["max_model_len"].required().integer(1)};
  } catch (const Error&) {
    return std::nullopt;
  }
}

int RemoteChatModel::reply_limit(int room) const { return std::min(params_.max_tokens.value_or(room), room); }

ChatModel::Ending RemoteChatModel::reply(const std::vector<ChatTurn>& turns, std::optional<int> room,
                                         const Show& show, const GoesOn& goes_on) {
  Json request = request_for(turns);
  request["stream"] = true;
  request["stream_options"]["include_usage"] = true;
  const auto add = [&](const char* field, const auto& value) {
    if (value) request[field] = *value;
  };
  add("temperature", params_.temperature);
  add("top_p", params_.top_p);
  add("top_k", params_.top_k);
  add("min_p", params_.min_p);
  add("seed", params_.seed);
  add("max_tokens", params_.max_tokens && room ? reply_limit(*room) : params_.max_tokens);

  const std::string url = client_.shown_url(kChatRoute);
  CompletionStream stream(url, show);
  const auto on_body = [&](std::string_view bytes) { stream.push(bytes); };
  const ApiClient::Reply reply = client_.exchange(kChatRoute, to_text(request), {on_body, goes_on});
  if (!goes_on()) return stream.ending();
  if (!reply.ok()) throw_refusal(reply);
  if (stream.ending().reason == Ending::Reason::Stopped)
    fail("{}: the stream ended before the reply did", url);
  return stream.ending();
}

}  // namespace moesaic
