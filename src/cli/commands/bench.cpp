#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <sstream>

#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"
#include "flags/tables/model_source.h"
#include "tools/bench/benchmark.h"
#include "tools/bench/report.h"
#include "tools/bench/synthetic_model.h"

namespace moesaic {
namespace {

constexpr int kMaxTokens = 1 << 20;
constexpr int kMaxBatchSize = 1024;

template <typename Parse>
auto parse_list(const std::string& text, Parse parse) {
  std::vector<decltype(parse(text))> values;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) values.push_back(parse(item));
  if (values.empty()) fail("expected numbers separated by commas");
  return values;
}

int parse_tokens(const std::string& text) { return parse_integer(text, 1, kMaxTokens); }

DecodeCase parse_decode_case(const std::string& text) {
  const std::size_t at = text.find('@');
  DecodeCase decode{parse_integer(text.substr(0, at), 1, kMaxBatchSize)};
  if (at != std::string::npos) decode.context = parse_tokens(text.substr(at + 1));
  return decode;
}

class BenchCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  Launch least_launch() const;

  ModelSource source_;
  EngineOptions engine_options_;
  BenchmarkOptions options_;
  // If either is given, only the cases that they name are run.
  std::vector<int> prefill_;
  std::vector<DecodeCase> decode_;
  bool json_ = false;
};

std::vector<FlagGroup> BenchCommand::flags() {
  FlagGroup benchmark{
      "Benchmark",
      {
          {"--prefill", "N,...", "Prompt lengths (default: 512,4096, or none with --decode-batches)",
           [this](FlagText text) { prefill_ = parse_list(text, parse_tokens); }},
          {"--decode-batches", "N[@CONTEXT],...",
           "Sequences that decode together (default: 1,16,64,1@4096, or none with --prefill)",
           [this](FlagText text) { decode_ = parse_list(text, parse_decode_case); }},
          {"--decode-context", "N",
           fmt::format("Tokens before decoding starts (default: {})", options_.decode_context),
           [this](FlagText text) { options_.decode_context = parse_integer(text, 1, kMaxTokens); }},
          {"--decode-steps", "N", fmt::format("Steps to time (default: {})", options_.decode_steps),
           [this](FlagText text) { options_.decode_steps = parse_integer(text, 1, kMaxTokens); }},
          {"--repeats", "N",
           fmt::format("The most runs of each case; the best is reported (default: {})", options_.repeats),
           [this](FlagText text) { options_.repeats = parse_integer(text, 1); }},
          {"--score-prompts", "", "Score every token of a prefill, so that none skips the last layer",
           [this](FlagText) { options_.score_prompts = true; }},
          {"--profile", "", "Show where the time goes, and how many threads each stage can use",
           [this](FlagText) { options_.profile = true; }},
          {"--no-roofline", "", "Do not measure the machine's peaks, which takes 1 GiB of memory",
           [this](FlagText) { options_.roofline = false; }},
          {"--fusion-gain", "", "Load an unfused copy too, and compare the two step by step",
           [this](FlagText) { options_.fusion_gain = true; }},
          {"--replay-gain", "", "Load a copy that dispatches eagerly too, and compare the two step by step",
           [this](FlagText) { options_.replay_gain = true; }},
          {"--ranks-gain", "", "Load a copy on one rank too, and compare the two step by step",
           [this](FlagText) { options_.ranks_gain = true; }},
          {"--json", "", "Print JSON", [this](FlagText) { json_ = true; }},
      }};
  return {source_.location_flags(), std::move(benchmark), engine_flags(engine_options_)};
}

// The cases need at least this much room. A decoding sequence takes a few tokens more.
Launch BenchCommand::least_launch() const {
  int sequences = 1;
  int length = options_.prefill.empty() ? 1 : std::ranges::max(options_.prefill) + 1;
  for (const DecodeCase& decode : options_.decode) {
    sequences = std::max(sequences, decode.batch);
    length = std::max(length, decode.context.value_or(options_.decode_context) + options_.decode_steps);
  }
  Launch launch = source_.launch(engine_options_, TextUse::None);
  launch.options.max_num_seqs = sequences;
  launch.options.max_model_len = length;
  return launch;
}

void BenchCommand::run() {
  // Random tokens take the same time beyond the positions that the model was trained on.
  setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1", 1);
  if (engine_options_.max_model_len || engine_options_.max_num_seqs) {
    fail("--max-model-len and --max-num-seqs follow from the cases; use --prefill and --decode-batches");
  }
  if (!prefill_.empty() || !decode_.empty()) {
    options_.prefill = prefill_;
    options_.decode = decode_;
  }
  check_output();
  // Open files outlive their names, so the folder can go early, and an interrupted run leaves nothing.
  std::optional<SyntheticModel> built_in;
  if (!source_.has_name()) built_in.emplace(engine_options_.hf_overrides);
  // The watch may end the process, so it starts once there is no folder to remove.
  std::optional<OutputWatch> watch;
  if (!built_in) watch.emplace();
  const std::filesystem::path folder = built_in ? built_in->folder() : source_.folder(least_launch());
  const BenchmarkReport report = run_benchmark(folder, engine_options_, options_, [&] {
    built_in.reset();
    if (!watch) watch.emplace();
  });
  watch.reset();
  print_output("{}\n", json_ ? to_json(report) : to_text(report));
}

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace moesaic
