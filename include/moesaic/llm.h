#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define MOESAIC_API __attribute__((visibility("default")))

// moesaic as a library. All text is UTF-8.
namespace moesaic {

// An error's message names the file, flag or field at fault.
class MOESAIC_API LlmError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Each field is the HTTP API's of the same name, and an unset one has the default that it has there.
struct Sampling {
  std::optional<int> max_tokens{};
  std::optional<double> temperature{};
  std::optional<double> top_p{};
  std::optional<int> top_k{};
  std::optional<std::int64_t> seed{};
  std::vector<std::string> stop{};
  // `extra` is a JSON object of any other fields: R"({"min_p": 0.1})". A chat takes `tools` here. `n` and
  // logprobs need Llm::post().
  std::string extra{};
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object
};

struct ChatMessage {
  std::string role;
  std::string content;
  std::vector<ToolCall> tool_calls{};  // An assistant's message has the calls that it made.
  std::string tool_call_id{};          // A message of the role "tool" answers this call.
};

struct Completion {
  std::string text;       // A chat's text lacks the reasoning and the tool calls that the parsers find.
  std::string reasoning;  // of a chat, with --reasoning-parser
  std::vector<std::int32_t> tokens;
  std::string finish_reason;           // "stop", "length" or "tool_calls"; "abort" if a stream was stopped
  std::vector<ToolCall> tool_calls{};  // In a stream, a call comes whole, with the piece that ends it.
};

struct Scores {
  std::vector<std::int32_t> tokens;
  std::vector<float> logprobs;  // Entry i is the logprob of token i + 1, given the tokens before it.
};

// A loaded model. Calls from several threads are batched together, and each gets the bits that it would get
// alone, or from `moesaic serve`. Any call may throw an LlmError, after which the model still works.
class MOESAIC_API Llm {
 public:
  // Gets each piece of a reply on the calling thread, and returns whether to go on.
  using OnPiece = std::function<bool(const Completion& piece)>;

  // `model` is a checkpoint folder or a hub id. `flags` are those of `moesaic serve`, for one node, such as
  // {"--quantization", "w8a8"}.
  explicit Llm(const std::string& model, const std::vector<std::string>& flags = {});
  Llm(Llm&& other) noexcept;
  Llm& operator=(Llm&& other) noexcept;
  ~Llm();

  // generate() and chat() stream to `on_piece` if it is given. Either way they return the whole reply.
  Completion generate(std::string_view prompt, const Sampling& sampling = {},
                      const OnPiece& on_piece = {}) const;
  Completion chat(const std::vector<ChatMessage>& messages, const Sampling& sampling = {},
                  const OnPiece& on_piece = {}) const;
  Scores score(std::string_view text) const;

  // Empties the prefix cache, and leaves running calls unharmed. Returns false if the engine has failed.
  bool reset_prefix_cache() const;

  // Runs JSON requests to a route of the HTTP API together, unstreamed, and returns the replies in order.
  // `watch` is called several times a second. If it throws, or a request is refused, the rest are cancelled.
  std::vector<std::string> post(const std::string& route, const std::vector<std::string>& bodies,
                                const std::function<void()>& watch = {}) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace moesaic
