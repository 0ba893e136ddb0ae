#include "tools/bench/report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/json.h"

namespace moesaic {
namespace {

Json profile_json(const CaseProfile& profile) {
  Json json{{"barriers_per_step", profile.barriers_per_step},
            {"barriers_per_layer", profile.barriers_per_layer},
            {"serial_share", profile.serial_share}};
  for (const CaseProfile::Part& part : profile.parts) {
    Json& entry = json["parts"][part.name] = {{"share", part.share}};
    if (part.share_of_roofline) entry["share_of_roofline"] = *part.share_of_roofline;
  }
  for (const CaseProfile::Stage& stage : profile.stages) {
    json["stages"].push_back({{"name", stage.name},
                              {"share", stage.share},
                              {"min_width", stage.min_width},
                              {"max_width", stage.max_width},
                              {"streams_weights", stage.streams_weights}});
  }
  if (const auto& projection = profile.projection) {
    json["projection"] = {{"cores", kProjectedCores},
                          {"assumed_barrier_seconds", CaseProfile::kProjectedBarrierSeconds},
                          {"tokens_per_second", projection->tokens_per_second},
                          {"needed_bytes_per_second", projection->bytes_per_second},
                          {"serial_share", projection->serial_share},
                          {"barrier_share", projection->barrier_share}};
  }
  return json;
}

std::string stage_table(const CaseProfile& profile) {
  std::string text = fmt::format("\n  {:>8}{:>11}  {}\n", "Of time", "Width", "Stage");
  for (const CaseProfile::Stage& stage : profile.stages) {
    std::string width = std::to_string(stage.min_width);
    if (stage.max_width > stage.min_width) width += fmt::format("-{}", stage.max_width);
    text += fmt::format("  {:>7.2f}%{:>11}  {}\n", 100 * stage.share, width, stage.name);
  }
  text += fmt::format(
      "  Stages on one thread take {:.2f}% of the time. A step has {:.0f} barriers, {:.1f} a layer.\n",
      100 * profile.serial_share, profile.barriers_per_step, profile.barriers_per_layer);
  if (const auto& projection = profile.projection) {
    text += fmt::format(
        "  Projection, not measured: {} such cores make {:.0f} tokens/s if memory gives {:.0f} GB/s,\n"
        "  with {:.0f}% of the time on one thread and {:.0f}% in barriers, assumed to take {:.0f} us each.\n",
        kProjectedCores, projection->tokens_per_second, projection->bytes_per_second / 1e9,
        100 * projection->serial_share, 100 * projection->barrier_share,
        CaseProfile::kProjectedBarrierSeconds * 1e6);
  }
  return text;
}

std::string streaming_line(const BenchmarkReport& report, const WeightStreaming& streaming) {
  std::string text =
      fmt::format("Threads are {}pinned, and read weights in {} stream{}, {} bytes ahead ({})",
                  report.pinned ? "" : "not ", streaming.streams, streaming.streams == 1 ? "" : "s",
                  streaming.prefetch_bytes, streaming.measured ? "measured" : "the default");
  if (report.huge_page_share)
    text += fmt::format("; {:.0f}% of memory is on huge pages", 100 * *report.huge_page_share);
  return text + "\n";
}

std::string profile_table(const std::string& name, const CaseProfile& profile) {
  std::string text = fmt::format("\n{:<24}{:>10}{:>16}\n", name, "Of time", "Of roofline");
  for (const CaseProfile::Part& part : profile.parts) {
    text += fmt::format("  {:<22}{:>9.1f}%{:>16}\n", part.name, 100 * part.share,
                        part.share_of_roofline ? fmt::format("{:.0f}%", 100 * *part.share_of_roofline) : "-");
  }
  return text + stage_table(profile);
}

}  // namespace

std::string to_json(const BenchmarkReport& report) {
  Json json{{"processor", report.processor},       {"isa", report.isa},
            {"threads", report.threads},           {"cache_type", report.cache_type},
            {"weight_bytes", report.weight_bytes}, {"kv_cache_bytes", report.kv_cache_bytes}};
  if (const auto& streaming = report.weight_streaming) {
    json["pinned"] = report.pinned;
    json["weight_streaming"] = {{"streams", streaming->streams},
                                {"prefetch_bytes", streaming->prefetch_bytes},
                                {"measured", streaming->measured}};
  }
  if (report.huge_page_share) json["huge_page_share"] = *report.huge_page_share;
  if (report.peaks) {
    json["roofline"] = {{"read_bytes_per_second", report.peaks->read_bytes},
                        {"int8_macs_per_second", report.peaks->int8_macs},
                        {"float_macs_per_second", report.peaks->float_macs},
                        {"bf16_macs_per_second", report.peaks->bf16_macs},
                        {"attention_macs_per_second", report.peaks->attention_macs}};
  }
  for (const BenchmarkCase& result : report.cases) {
    Json entry{{"name", result.name},
               {"tokens_per_second", result.tokens_per_second},
               {"weight_bytes_per_second", result.weight_bytes_per_second},
               {"cache_bytes_per_second", result.cache_bytes_per_second},
               {"expert_count", result.expert_count},
               {"experts_per_layer_step", result.experts_per_layer_step},
               {"busiest_expert_share", result.busiest_expert_share}};
    if (result.roofline_tokens_per_second)
      entry["roofline_tokens_per_second"] = *result.roofline_tokens_per_second;
    if (result.recent_roofline_tokens_per_second)
      entry["recent_roofline_tokens_per_second"] = *result.recent_roofline_tokens_per_second;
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
  return to_text(json, 2);
}

std::string to_text(const BenchmarkReport& report) {
  std::string text = fmt::format("{}, {} threads, {} kernels, {} cache\n", report.processor, report.threads,
                                 report.isa, report.cache_type);
  if (report.weight_streaming) text += streaming_line(report, *report.weight_streaming);
  if (report.peaks) {
    const Peaks& peaks = *report.peaks;
    text += fmt::format(
        "Peaks: reading {:.1f} GB/s; int8 {:.0f}, bf16 {:.0f}, float32 {:.0f} and attention {:.0f} GMAC/s\n",
        peaks.read_bytes / 1e9, peaks.int8_macs / 1e9, peaks.bf16_macs / 1e9, peaks.float_macs / 1e9,
        peaks.attention_macs / 1e9);
  }
  text += fmt::format("\n{:<24}{:>10}{:>16}{:>18}\n", "Case", "Tokens/s", "Of roofline", "Experts a step");
  for (const BenchmarkCase& result : report.cases) {
    const std::optional<double> roofline = result.roofline_tokens_per_second;
    text += fmt::format(
        "{:<24}{:>10.1f}{:>16}{:>18}\n", result.name, result.tokens_per_second,
        roofline ? fmt::format("{:.0f}% of {:.0f}", 100 * result.tokens_per_second / *roofline, *roofline)
                 : "-",
        result.expert_count > 0
            ? fmt::format("{:.1f} of {}", result.experts_per_layer_step, result.expert_count)
            : "-");
  }
  for (const BenchmarkCase& result : report.cases) {
    if (result.fusion_gain)
      text += fmt::format("Fusion gains {:+.1f}% in {}\n", 100 * *result.fusion_gain, result.name);
    if (result.replay_gain)
      text += fmt::format("Replay gains {:+.1f}% in {}\n", 100 * *result.replay_gain, result.name);
    if (result.ranks_gain)
      text += fmt::format("Ranks gain {:+.1f}% in {}\n", 100 * *result.ranks_gain, result.name);
  }
  if (const auto& step = report.draft_step) {
    text += fmt::format(
        "A {}-draft step at batch 1 takes {:.2f} times as long as a plain one, and reads {:.2f} times the "
        "bytes\n",
        step->drafts, step->time_ratio, step->bytes_ratio);
  }
  for (const BenchmarkCase& result : report.cases) {
    if (result.profile) text += profile_table(result.name, *result.profile);
  }
  text.pop_back();
  return text;
}

}  // namespace moesaic
