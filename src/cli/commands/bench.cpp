#include "cli/commands/bench.h"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/standard_streams.h"
#include "core/error.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/engine_flags.h"
#include "tools/bench/synthetic_model.h"

namespace moesaic {
namespace {

constexpr int kMaxTokens = 1 << 20;
constexpr int kLargestBatch = 1024;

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
  DecodeCase decode{parse_integer(text.substr(0, at), 1, kLargestBatch)};
  if (at != std::string::npos) decode.context = parse_tokens(text.substr(at + 1));
  return decode;
}

Json profile_json(const CaseProfile& profile) {
  Json json{{"barriers_per_layer", profile.barriers_per_layer}};
  for (const CaseProfile::Part& part : profile.parts) {
    Json& entry = json["parts"][part.name] = {{"share", part.share}};
    if (part.share_of_roofline) entry["share_of_roofline"] = *part.share_of_roofline;
  }
  return json;
}

void print_profile(const std::string& name, const CaseProfile& profile) {
  print_output("\n{:<24}{:>10}{:>16}\n", name, "Of time", "Of roofline");
  for (const CaseProfile::Part& part : profile.parts) {
    print_output("  {:<22}{:>9.1f}%{:>16}\n", part.name, 100 * part.share,
                 part.share_of_roofline ? fmt::format("{:.0f}%", 100 * *part.share_of_roofline) : "-");
  }
  print_output("  {:.1f} barriers a layer\n", profile.barriers_per_layer);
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
    if (result.ranks_gain) entry["ranks_gain"] = *result.ranks_gain;
    if (result.profile) entry["profile"] = profile_json(*result.profile);
    json["cases"].push_back(std::move(entry));
  }
  if (const auto& step = report.draft_step) {
    json["draft_step"] = {
        {"drafts", step->drafts}, {"time_ratio", step->time_ratio}, {"bytes_ratio", step->bytes_ratio}};
  }
  print_output("{}\n", json.dump(2));
}

void print_table(const BenchmarkReport& report) {
  print_output("{}, {} threads, {} kernels, {} cache\n", report.processor, report.threads, report.isa,
               report.cache_type);
  if (report.peaks) {
    print_output("Peaks: reading {:.1f} GB/s, int8 {:.0f} GMAC/s, float32 {:.0f} GMAC/s\n",
                 report.peaks->read_bytes / 1e9, report.peaks->int8_macs / 1e9,
                 report.peaks->float_macs / 1e9);
  }
  print_output("\n{:<24}{:>10}{:>16}{:>18}\n", "Case", "Tokens/s", "Of roofline", "Experts a step");
  for (const BenchmarkCase& result : report.cases) {
    const std::optional<double> roofline = result.roofline_tokens_per_second;
    print_output("{:<24}{:>10.1f}{:>16}{:>18}\n", result.name, result.tokens_per_second,
                 roofline
                     ? fmt::format("{:.0f}% of {:.0f}", 100 * result.tokens_per_second / *roofline, *roofline)
                     : "-",
                 result.expert_count > 0
                     ? fmt::format("{:.1f} of {}", result.experts_per_layer_step, result.expert_count)
                     : "-");
  }
  for (const BenchmarkCase& result : report.cases) {
    if (result.fusion_gain)
      print_output("Fusion gains {:+.1f}% in {}\n", 100 * *result.fusion_gain, result.name);
    if (result.replay_gain)
      print_output("Replay gains {:+.1f}% in {}\n", 100 * *result.replay_gain, result.name);
    if (result.ranks_gain) print_output("Ranks gain {:+.1f}% in {}\n", 100 * *result.ranks_gain, result.name);
  }
  if (const auto& step = report.draft_step) {
    print_output(
        "A {}-draft step at batch 1 takes {:.2f} times as long as a plain one, and reads {:.2f} times the "
        "bytes\n",
        step->drafts, step->time_ratio, step->bytes_ratio);
  }
  for (const BenchmarkCase& result : report.cases) {
    if (result.profile) print_profile(result.name, *result.profile);
  }
}

}  // namespace

std::vector<FlagGroup> BenchCommand::flags() {
  using Text = const std::string&;
  FlagGroup benchmark{
      "Benchmark",
      {
          {"--prefill", "N,...", "Prompt lengths (default: 512,4096, or none with --decode-batches)",
           [this](Text text) { prefill_ = parse_list(text, parse_tokens); }},
          {"--decode-batches", "N[@CONTEXT],...",
           "Sequences that decode together (default: 1,16,64,1@4096, or none with --prefill)",
           [this](Text text) { decode_ = parse_list(text, parse_decode_case); }},
          {"--decode-context", "N",
           fmt::format("Tokens before decoding starts (default: {})", options_.decode_context),
           [this](Text text) { options_.decode_context = parse_integer(text, 1, kMaxTokens); }},
          {"--decode-steps", "N", fmt::format("Steps to time (default: {})", options_.decode_steps),
           [this](Text text) { options_.decode_steps = parse_integer(text, 1, kMaxTokens); }},
          {"--repeats", "N",
           fmt::format("The most runs of each case; the best is reported (default: {})", options_.repeats),
           [this](Text text) { options_.repeats = parse_integer(text, 1); }},
          {"--score-prompts", "", "Score every token of a prefill, so that none skips the last layer",
           [this](Text) { options_.score_prompts = true; }},
          {"--profile", "", "Show each kind of op's share of the time and of its own roofline",
           [this](Text) { options_.profile = true; }},
          {"--no-roofline", "", "Do not measure the machine's peaks, which takes 1 GiB of memory",
           [this](Text) { options_.roofline = false; }},
          {"--fusion-gain", "", "Load an unfused copy too, and compare the two step by step",
           [this](Text) { options_.fusion_gain = true; }},
          {"--replay-gain", "", "Load a copy that dispatches eagerly too, and compare the two step by step",
           [this](Text) { options_.replay_gain = true; }},
          {"--ranks-gain", "", "Load a copy on one rank too, and compare the two step by step",
           [this](Text) { options_.ranks_gain = true; }},
          {"--json", "", "Print JSON", [this](Text) { json_ = true; }},
      }};
  return {source_.location_flags(), std::move(benchmark), engine_flags(engine_options_)};
}

void BenchCommand::run() {
  // Random tokens take the same time past the positions that the model was trained on.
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
  std::optional<BenchModel> built_in;
  if (!source_.has_name()) built_in.emplace(engine_options_.hf_overrides);
  // The watch may end the process, so it starts once there is no folder to remove.
  std::optional<OutputWatch> watch;
  if (!built_in) watch.emplace();
  const std::filesystem::path folder = built_in ? built_in->folder() : source_.folder();
  const BenchmarkReport report = run_benchmark(folder, engine_options_, options_, [&] {
    built_in.reset();
    if (!watch) watch.emplace();
  });
  watch.reset();
  (json_ ? print_json : print_table)(report);
}

}  // namespace moesaic
