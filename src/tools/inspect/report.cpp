#include "tools/inspect/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/memory/allocation.h"
#include "core/progress.h"
#include "core/text.h"

namespace moesaic {
namespace {

constexpr std::size_t kMaxRanges = 6;
constexpr std::size_t kMaxGroups = 64;
constexpr std::size_t kMaxFaults = 20;
constexpr int kMaxAlikeFaults = 2;

using Cells = std::vector<std::string>;

std::string align(const std::vector<Cells>& rows) {
  std::vector<std::size_t> widths;
  for (const Cells& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t cell = 0; cell < row.size(); ++cell)
      widths[cell] = std::max(widths[cell], row[cell].size());
  }
  std::string text;
  for (const Cells& row : rows) {
    std::string line;
    for (std::size_t cell = 0; cell < row.size(); ++cell)
      line += fmt::format("{:<{}}  ", row[cell], widths[cell]);
    text += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + '\n';
  }
  return text;
}

// Returns a text such as "0-2,5,7-93".
std::string ranges(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (auto first = numbers.begin(); first != numbers.end();) {
    if (runs.size() == kMaxRanges)
      return fmt::format("{},+{} more", fmt::join(runs, ","), numbers.end() - first);
    auto last = first;
    while (last + 1 != numbers.end() && last[1] == *last + 1) ++last;
    runs.push_back(last == first ? std::to_string(*first) : fmt::format("{}-{}", *first, *last));
    first = last + 1;
  }
  return fmt::format("{}", fmt::join(runs, ","));
}

// "model.layers.*.mlp.experts.*.up_proj.weight" becomes "mlp.experts.{0-127}.up_proj". Some draft
// layers are numbered on their own, so theirs keep the "mtp.".
std::string short_name(const MatrixGroup& group) {
  std::string name = group.kind.name;
  if (!group.layers.empty())
    name.replace(0, name.find('*') + 2, name.find("mtp.") != name.npos ? "mtp." : "");
  if (!group.experts.empty()) name.replace(name.find('*'), 1, "{" + ranges(group.experts) + "}");
  if (name.ends_with(".weight")) name.erase(name.rfind('.'));
  return name;
}

std::string describe_source(const Preflight& preflight) {
  if (preflight.evidence == Evidence::Config) return "derived from the config alone";
  if (!preflight.download_bytes) return "the numbers in its matrices were not read";
  return fmt::format("{} to download, of which the weights' headers were read",
                     format_file_size(*preflight.download_bytes));
}

std::string summary(const Preflight& preflight, const Forecast& forecast) {
  const SchedulerLimits& limits = forecast.sizes.limits;
  std::vector<Cells> rows{
      {"Architecture", preflight.architecture},
      {"Checkpoint", fmt::format("{}; {}", preflight.dialect, describe_source(preflight))},
      {"Kernels", forecast.isa.empty() ? "-"
                                       : fmt::format("{} on {} threads, {}", forecast.isa, forecast.threads,
                                                     forecast.fused ? "fused" : "not fused")},
      {"Limits", fmt::format("context of {} tokens, {} sequences, {} tokens a step",
                             forecast.sizes.max_model_len, limits.max_sequences, limits.max_step_tokens)},
      {"Speculation", forecast.speculation}};
  if (!forecast.expert_placement.empty()) rows.push_back({"Experts", forecast.expert_placement});
  return align(rows);
}

std::string matrices(const Preflight& preflight) {
  std::vector<Cells> rows{{"Layers", "Matrix", "Shape", "Stored", "In memory", "Inputs", "Layout", "Size"}};
  const std::size_t shown = std::min(preflight.matrices.size(), kMaxGroups);
  for (const MatrixGroup& group : std::span(preflight.matrices).first(shown)) {
    const MatrixKind& kind = group.kind;
    Cells& row = rows.emplace_back(
        Cells{ranges(group.layers), short_name(group), fmt::format("{}", fmt::join(kind.shape, "x"))});
    if (kind.stored_type.empty()) {
      row.emplace_back("at fault");
      continue;
    }
    const bool is_table = kind.role == MatrixRole::Embedding || kind.role == MatrixRole::OnDisk;
    row.insert(row.end(), {kind.stored_type, kind.format, is_table ? "ids" : kind.activations,
                           preflight.describe_layout(group), format_bytes(group.bytes)});
  }
  const std::size_t hidden = preflight.matrices.size() - shown;
  return align(rows) + (hidden > 0 ? fmt::format("... and {} more; --json lists all\n", hidden) : "");
}

std::string memory(const Forecast& forecast, std::size_t table_bytes) {
  const std::size_t mapped = forecast.weight_bytes - forecast.resident_bytes;
  const SchedulerLimits& limits = forecast.sizes.limits;
  const CacheRowBytes& cache = forecast.cache_rows;
  std::vector<Cells> rows;
  rows.push_back(
      {"Weights", format_bytes(forecast.resident_bytes),
       mapped > 0 ? fmt::format("and {} read in place from the files", format_bytes(mapped)) : ""});
  if (table_bytes > 0)
    rows.push_back(
        {"", "",
         fmt::format("and {} of n-gram embeddings, read from disk as needed", format_bytes(table_bytes))});
  rows.push_back({"KV cache", format_bytes(forecast.cache_bytes),
                  fmt::format("when full: {} tokens of {}, {} each; one whole context takes {}",
                              limits.kv_blocks * kKvBlockSize, forecast.cache_type,
                              format_bytes(cache.kv_block / kKvBlockSize),
                              format_bytes(cache.context_bytes(limits, forecast.sizes.max_model_len)))});
  if (limits.window > 0) {
    const std::string place =
        limits.window > 1 ? fmt::format("sliding windows of {}", limits.window) : "unfinished groups of keys";
    rows.push_back({"", "",
                    fmt::format("and {} tokens in {}, {} each", limits.window_blocks * kKvBlockSize, place,
                                format_bytes(cache.window_block / kKvBlockSize))});
  }
  if (limits.state_slots > 0) {
    rows.push_back({"Recurrent states", format_bytes(forecast.state_bytes),
                    fmt::format("when full: {} of {} each, for running sequences and snapshots",
                                limits.state_slots, format_bytes(cache.state_slot))});
  }
  rows.push_back({"Scratch", format_bytes(forecast.scratch_bytes)});
  rows.push_back({"Total", format_bytes(forecast.needed_bytes()),
                  fmt::format("of this machine's {}", format_bytes(forecast.machine_bytes))});
  return align(rows);
}

std::string describe_ranks(const Forecast& forecast) {
  const ParallelLayout& layout = forecast.layout;
  std::vector<Cells> rows{{"Ranks", "Weights each", "Of those, experts", "Caches", "Scratch"}};
  std::map<Cells, std::vector<int>> alike;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const RankForecast& memory = forecast.ranks[rank];
    alike[{format_bytes(memory.weights.all), format_bytes(memory.weights.experts),
           format_bytes(memory.cache_bytes + memory.state_bytes), format_bytes(memory.scratch_bytes)}]
        .push_back(rank);
  }
  std::map<std::vector<int>, Cells> in_order;
  for (const auto& [sizes, ranks] : alike) in_order[ranks] = sizes;
  for (const auto& [ranks, sizes] : in_order) {
    Cells& row = rows.emplace_back(sizes);
    row.insert(row.begin(), ranges(ranks));
  }
  const auto bytes = [](double count) { return format_bytes(static_cast<std::size_t>(count)); };
  return align({{"Deployment", fmt::format("{} ranks; replicas: {}; nodes like this one: {}; experts {}",
                                           layout.ranks(), layout.replicas(), layout.nodes(),
                                           layout.expert_parallel() ? "whole" : "sliced")},
                {"Exchanged",
                 fmt::format("for each token, if routing is even: {} between nodes, and {} within them",
                             bytes(forecast.traffic.between_nodes), bytes(forecast.traffic.within_nodes))}}) +
         '\n' + align(rows);
}

// Faults that differ only in their numbers are alike. Few of each sort are shown, so that one fault in every
// expert hides no other.
std::string faults(const std::vector<std::string>& all) {
  std::string text = fmt::format("Faults: {}", all.size());
  std::map<std::string, int> alike;
  std::size_t shown = 0;
  for (const std::string& fault : all) {
    std::string sort = fault;
    std::erase_if(sort, [](char letter) { return letter >= '0' && letter <= '9'; });
    if (++alike[sort] > kMaxAlikeFaults) continue;
    text += "\n- " + printable(fault);
    if (++shown == kMaxFaults) break;
  }
  if (shown < all.size()) text += fmt::format("\n... and {} more; --json lists all", all.size() - shown);
  return text;
}

std::string caveats(const Preflight& preflight) {
  std::string text;
  for (const std::string& assumption : preflight.assumptions)
    text += fmt::format("Assumed: {}.\n", assumption);
  if (preflight.evidence == Evidence::Config)
    text += fmt::format("Not checked: {}.\n", fmt::join(preflight.unchecked, ", "));
  if (preflight.checkpoint_folder) {
    text += fmt::format(
        "The files beside this config were not read, and may give other formats and sizes. To read them, "
        "inspect the folder: {}\n",
        printable(*preflight.checkpoint_folder));
  }
  return text;
}

// Returns what follows "will fit" or "will not fit".
std::string describe_fit(const Forecast& forecast) {
  const std::string machine = fmt::format("this machine's {}", format_bytes(forecast.machine_bytes));
  const std::string place = forecast.on_host                    ? machine
                            : forecast.expert_placement.empty() ? "the GPU's memory"
                                                                : "the GPU's memory and " + machine;
  if (forecast.sizes.fits()) {
    const std::size_t mapped = forecast.weight_bytes - forecast.resident_bytes;
    return fmt::format(
        "in {}, with a context of {} tokens{}", place, forecast.sizes.max_model_len,
        mapped > 0 ? fmt::format(" and {} of weights left in their files", format_bytes(mapped)) : "");
  }
  if (forecast.on_host && forecast.resident_bytes >= forecast.machine_bytes)
    return fmt::format("in {}: the weights alone take {}", place, format_bytes(forecast.resident_bytes));
  return fmt::format("in {} with these flags", place);
}

}  // namespace

std::string verdict(const Preflight& preflight) {
  const std::optional<bool> opens = preflight.opens();
  if (!opens) return "The model could not be checked, so whether it will open or fit is not known.";
  const std::optional<bool> fits = preflight.fits();
  const char* const subject = preflight.evidence == Evidence::Config ? "Going by its config, it" : "It";
  const std::string fit =
      fits ? fmt::format("{}fit {}", *fits ? "" : "not ", describe_fit(*preflight.forecast)) : "";
  if (*opens && fits) return fmt::format("{} will open, {} it will {}.", subject, *fits ? "and" : "but", fit);
  const std::string refusal = fmt::format("{} will not open: {} fault{} would stop start-up.", subject,
                                          preflight.faults.size(), preflight.faults.size() == 1 ? "" : "s");
  if (!fits) return refusal + " Whether it would fit is not known.";
  return fmt::format("{} It would {}.", refusal, fit);
}

std::string to_text(const Preflight& preflight) {
  std::string text;
  if (preflight.forecast) text += summary(preflight, *preflight.forecast) + '\n';
  if (!preflight.matrices.empty()) text += matrices(preflight) + '\n';
  if (preflight.forecast) text += memory(*preflight.forecast, preflight.table_bytes()) + '\n';
  if (preflight.forecast && preflight.forecast->layout.ranks() > 1)
    text += describe_ranks(*preflight.forecast) + '\n';
  text += caveats(preflight);
  if (!preflight.faults.empty()) text += faults(preflight.faults) + '\n';
  return text + verdict(preflight);
}

}  // namespace moesaic
