#include "cli/bench_command.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/engine_flags.h"
#include "cli/flag_values.h"
#include "core/error.h"

namespace moesaic {
namespace {

constexpr int kMostTokens = 1 << 20;
constexpr int kLargestBatch = 1024;

std::vector<int> parse_list(const std::string& text, int most) {
  std::vector<int> values;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) values.push_back(parse_integer(item, 1, most));
  if (values.empty()) fail("expected numbers separated by commas");
  return values;
}

void print_json(const BenchmarkReport& report) {
  Json json{{"processor", report.processor},       {"isa", report.isa},
            {"threads", report.threads},           {"cache_type", report.cache_type},
            {"weight_bytes", report.weight_bytes}, {"kv_cache_bytes", report.kv_cache_bytes}};
  if (report.peaks) {
    json["roofline"] = {{"read_bytes_per_second", report.peaks->read_bytes},
                        {"int8_macs_per_second", report.peaks->int8_macs},
                        {"float_macs_per_second", report.peaks->float_macs}};
  }
  for (const BenchmarkCase& result : report.cases) {
    Json entry{{"name", result.name},
               {"tokens_per_second", result.tokens_per_second},
               {"weight_bytes_per_second", result.weight_bytes_per_second},
               {"expert_count", result.expert_count},
               {"experts_per_layer_step", result.experts_per_layer_step},
               {"busiest_expert_share", result.busiest_expert_share}};
    if (result.roofline_tokens_per_second)
      entry["roofline_tokens_per_second"] = *result.roofline_tokens_per_second;
    if (result.fusion_gain) entry["fusion_gain"] = *result.fusion_gain;
    if (result.replay_gain) entry["replay_gain"] = *result.replay_gain;
    json["cases"].push_back(std::move(entry));
  }
  if (const auto& step = report.draft_step) {
    json["draft_step"] = {
        {"drafts", step->drafts}, {"time_ratio", step->time_ratio}, {"bytes_ratio", step->bytes_ratio}};
  }
  fmt::print("{}\n", json.dump(2));
}

void print_table(const BenchmarkReport& report) {
  fmt::print("{}, {} threads, {} kernels, {} cache\n", report.processor, report.threads, report.isa,
             report.cache_type);
  if (report.peaks) {
    fmt::print("Peaks: reading {:.1f} GB/s, int8 {:.0f} GMAC/s, float32 {:.0f} GMAC/s\n",
               report.peaks->read_bytes / 1e9, report.peaks->int8_macs / 1e9, report.peaks->float_macs / 1e9);
  }
  fmt::print("\n{:<18}{:>10}{:>16}{:>18}\n", "Case", "Tokens/s", "Of roofline", "Experts a step");
  for (const BenchmarkCase& result : report.cases) {
    const std::optional<double> roofline = result.roofline_tokens_per_second;
    fmt::print("{:<18}{:>10.1f}{:>16}{:>18}\n", result.name, result.tokens_per_second,
               roofline
                   ? fmt::format("{:.0f}% of {:.0f}", 100 * result.tokens_per_second / *roofline, *roofline)
                   : "-",
               result.expert_count > 0
                   ? fmt::format("{:.1f} of {}", result.experts_per_layer_step, result.expert_count)
                   : "-");
  }
  for (const BenchmarkCase& result : report.cases) {
    if (result.fusion_gain)
      fmt::print("Fusion gains {:+.1f}% in {}\n", 100 * *result.fusion_gain, result.name);
    if (result.replay_gain)
      fmt::print("Replay gains {:+.1f}% in {}\n", 100 * *result.replay_gain, result.name);
  }
  if (const auto& step = report.draft_step) {
    fmt::print(
        "A {}-draft step at batch 1 takes {:.2f} times as long as a plain one, and reads {:.2f} times the "
        "bytes\n",
        step->drafts, step->time_ratio, step->bytes_ratio);
  }
}

}  // namespace

std::vector<FlagGroup> BenchCommand::flags() {
  using Text = const std::string&;
  FlagGroup benchmark{
      "Benchmark",
      {
          {"--prefill", "N,...", "Prompt lengths (default: 512)",
           [this](Text text) { options_.prefill = parse_list(text, kMostTokens); }},
          {"--decode-batches", "N,...", "Sequences that decode together (default: 1,16)",
           [this](Text text) { options_.decode_batches = parse_list(text, kLargestBatch); }},
          {"--decode-context", "N",
           fmt::format("Tokens before decoding starts (default: {})", options_.decode_context),
           [this](Text text) { options_.decode_context = parse_integer(text, 1, kMostTokens); }},
          {"--decode-steps", "N", fmt::format("Steps to time (default: {})", options_.decode_steps),
           [this](Text text) { options_.decode_steps = parse_integer(text, 1, kMostTokens); }},
          {"--repeats", "N",
           fmt::format("Runs of each case; the best is reported (default: {})", options_.repeats),
           [this](Text text) { options_.repeats = parse_integer(text, 1); }},
          {"--score-prompts", "", "Score every token of a prefill, so that none skips the last layer",
           [this](Text) { options_.score_prompts = true; }},
          {"--no-roofline", "", "Do not measure the machine's peaks, which takes 1 GiB of memory",
           [this](Text) { options_.roofline = false; }},
          {"--fusion-gain", "", "Load an unfused copy too, and compare the two step by step",
           [this](Text) { options_.fusion_gain = true; }},
          {"--replay-gain", "", "Load a copy that dispatches eagerly too, and compare the two step by step",
           [this](Text) { options_.replay_gain = true; }},
          {"--json", "", "Print JSON", [this](Text) { json_ = true; }},
      }};
  return {source_.location_flags(), std::move(benchmark), engine_flags(engine_options_)};
}

void BenchCommand::run() {
  if (engine_options_.max_model_len || engine_options_.max_num_seqs) {
    fail("--max-model-len and --max-num-seqs follow from the cases; use --prefill and --decode-batches");
  }
  const BenchmarkReport report = run_benchmark(source_.folder(), engine_options_, options_);
  (json_ ? print_json : print_table)(report);
}

}  // namespace moesaic
