#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/hub/hub.h"
#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/io/files.h"
#include "core/log.h"
#include "core/utf8.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"
#include "flags/tables/model_source.h"
#include "tools/eval/remote_model.h"
#include "tools/eval/report.h"
#include "tools/eval/text_windows.h"

namespace moesaic {
namespace {

int parse_token_count(std::string_view text) {
  const auto count = static_cast<int>(parse_size(text, std::numeric_limits<int>::max()));
  if (count < 2) fail("expected at least 2");
  return count;
}

class EvalCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  void check_flags() const;
  Evaluation measure() const;

  ModelSource source_;
  EngineOptions engine_options_;
  std::string text_file_;
  WindowOptions window_options_;
  std::optional<std::string> other_model_;
  std::optional<std::string> url_;
  RemoteOptions remote_options_;
  bool json_ = false;
};

std::vector<FlagGroup> EvalCommand::flags() {
  FlagGroup evaluation{
      "Evaluation",
      {
          {"--text", "FILE", "The UTF-8 text to score", [this](FlagText text) { text_file_ = text; }},
          {"--window", "SIZE",
           fmt::format("Tokens in each piece that is scored on its own (default: {})",
                       window_options_.length),
           [this](FlagText text) { window_options_.length = parse_token_count(text); }},
          {"--max-tokens", "SIZE", "Tokens to take from the start of the text (default: all)",
           [this](FlagText text) { window_options_.max_tokens = parse_token_count(text); }},
          {"--against", "FLOAT_MODEL", "Compare with this checkpoint, which runs as stored",
           [this](FlagText text) { other_model_ = text; }},
          {"--json", "", "Print JSON", [this](FlagText) { json_ = true; }},
      }};
  FlagGroup server{
      "Against a server",
      {
          {"--against-url", "URL", "Compare with a running vLLM server",
           [this](FlagText text) { url_ = text; }},
          {"--against-name", "NAME", "The model's name there (default: the first in /v1/models)",
           [this](FlagText text) { remote_options_.name = text; }},
          {"--api-key", "KEY", "Its key (default: VLLM_API_KEY, or else OPENAI_API_KEY)",
           [this](FlagText text) { remote_options_.api_key = text; }},
          {"--timeout", "SECONDS",
           fmt::format("Longest wait for each reply (default: {})", remote_options_.timeout.count()),
           [this](FlagText text) {
             remote_options_.timeout = std::chrono::seconds(parse_integer(text, 1, 86400));
           }},
      }};
  return {source_.location_flags(), std::move(evaluation), std::move(server), engine_flags(engine_options_)};
}

void EvalCommand::run() {
  check_flags();
  const Evaluation evaluation = measure();
  const bool estimated = url_.has_value();
  print_output("{}\n", json_ ? to_json(evaluation, estimated) : to_text(evaluation, estimated));
}

void EvalCommand::check_flags() const {
  if (text_file_.empty()) fail("--text FILE is required");
  if (other_model_ && url_) fail("give --against or --against-url, not both");
  if (other_model_ && other_model_->find("://") != std::string::npos) {
    fail("--against takes a checkpoint; for a server use --against-url");
  }
  if (!url_ && remote_options_ != RemoteOptions{})
    fail("--against-name, --api-key and --timeout need --against-url");
}

Evaluation EvalCommand::measure() const {
  const OutputWatch watch;
  const std::string text = read_text_file(text_file_, {.max_bytes = SIZE_MAX});
  if (text.find('\0') != text.npos)
    fail("{}: the file has NUL bytes, so it is UTF-16 or not text; save it as UTF-8", text_file_);
  if (utf8::leading_space(text) == text.size()) fail("{}: the file is empty or blank", text_file_);
  const std::filesystem::path folder = source_.folder_to_score(engine_options_);
  const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::load(folder);
  const Windows windows = cut_into_windows(text, *tokenizer, window_options_);
  if (windows.empty()) fail("{}: the text is too short: it takes two tokens to score one", text_file_);

  if (other_model_) {
    const std::filesystem::path other_folder = source_.folder_of_another(*other_model_);
    if (cut_into_windows(text, *Tokenizer::load(other_folder), window_options_) != windows) {
      fail("--against: {} has another tokenizer, so the two cannot be compared token by token",
           *other_model_);
    }
    return evaluate_against_model(folder, engine_options_, windows, other_folder);
  }
  if (url_) {
    RemoteModel remote(*url_, remote_options_, *tokenizer);
    log::info("Comparing with the server's model {:?}", remote.name());
    return evaluate_against_reports(folder, engine_options_, windows,
                                    [&](std::span<const TokenId> window) { return remote.predict(window); });
  }
  return evaluate(folder, engine_options_, windows);
}

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace moesaic
