#include "cli/commands/eval.h"

#include <limits>

#include "checkpoint/hub/hub.h"
#include "cli/json_output.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/io/files.h"
#include "core/log.h"
#include "core/utf8.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"

namespace moesaic {
namespace {

int parse_token_count(std::string_view text) {
  const auto count = static_cast<int>(parse_size(text, std::numeric_limits<int>::max()));
  if (count < 2) fail("expected at least 2");
  return count;
}

void print_table(const Evaluation& evaluation, bool estimated_divergence) {
  const auto row = [](std::string_view label, const std::string& value) {
    print_output("{:<22}{}\n", label, value);
  };
  row("Tokens scored", fmt::format("{} in {} window{}", evaluation.scored_tokens, evaluation.windows,
                                   evaluation.windows == 1 ? "" : "s"));
  row("Perplexity", fmt::format("{:.4f}", evaluation.perplexity));
  if (!evaluation.against) return;
  const Comparison& other = *evaluation.against;
  row("Perplexity of other", fmt::format("{:.4f} (MODEL's differs by {:+.2f}%)", other.perplexity,
                                         100 * (evaluation.perplexity / other.perplexity - 1)));
  row("KL divergence",
      fmt::format("{:.6f} nats{}", other.kl_divergence,
                  estimated_divergence ? " (an estimate from the server's top 20: a lower bound)" : ""));
  row("Top-1 agreement", fmt::format("{:.2f}%", 100 * other.top1_agreement));
  row("Logprob difference", fmt::format("mean {:.6f}, largest {:.6f}", other.mean_logprob_difference,
                                        other.max_logprob_difference));
}

}  // namespace

std::vector<FlagGroup> EvalCommand::flags() {
  using Text = const std::string&;
  FlagGroup evaluation{
      "Evaluation",
      {
          {"--text", "FILE", "The UTF-8 text to score", [this](Text text) { text_file_ = text; }},
          {"--window", "SIZE",
           fmt::format("Tokens in each piece that is scored on its own (default: {})",
                       window_options_.length),
           [this](Text text) { window_options_.length = parse_token_count(text); }},
          {"--max-tokens", "SIZE", "Tokens to take from the start of the text (default: all)",
           [this](Text text) { window_options_.max_tokens = parse_token_count(text); }},
          {"--against", "FLOAT_MODEL", "Compare with this checkpoint, which runs as stored",
           [this](Text text) { other_model_ = text; }},
          {"--json", "", "Print JSON", [this](Text) { json_ = true; }},
      }};
  FlagGroup server{
      "Against a server",
      {
          {"--against-url", "URL", "Compare with a running vLLM server", [this](Text text) { url_ = text; }},
          {"--against-name", "NAME", "The model's name there (default: the first in /v1/models)",
           [this](Text text) { remote_options_.name = text; }},
          {"--api-key", "KEY", "Its key (default: VLLM_API_KEY, or else OPENAI_API_KEY)",
           [this](Text text) { remote_options_.api_key = text; }},
          {"--timeout", "SECONDS",
           fmt::format("Longest wait for each reply (default: {})", remote_options_.timeout.count()),
           [this](Text text) {
             remote_options_.timeout = std::chrono::seconds(parse_integer(text, 1, 86400));
           }},
      }};
  return {source_.location_flags(), std::move(evaluation), std::move(server), engine_flags(engine_options_)};
}

void EvalCommand::run() {
  check_flags();
  const Evaluation evaluation = measure();
  if (json_) {
    print_output("{}\n", to_json(evaluation, url_.has_value()));
  } else {
    print_table(evaluation, url_.has_value());
  }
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
  const std::string text = read_text_file(text_file_);
  if (utf8::leading_space(text) == text.size()) fail("{}: the file is empty or blank", text_file_);
  const std::filesystem::path folder = source_.folder();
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

}  // namespace moesaic
