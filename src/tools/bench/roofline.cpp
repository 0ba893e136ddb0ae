#include "tools/bench/roofline.h"

#include <algorithm>
#include <utility>

#include "program/profile.h"

namespace moesaic {
namespace {

// Returns whether an instruction set with bf16 products may use them for these weights.
bool has_bf16_kernels(const WeightFormat& format) {
  return format.encoding != Encoding::F32 && format.encoding != Encoding::F16 &&
         format.encoding != Encoding::Int8 && format.zeros == ScaleType::None;
}

class StepCost {
 public:
  StepCost(const Program& program, const Batch& batch, const std::map<BufferId, int>& experts_used)
      : program_(program), batch_(batch), experts_used_(experts_used) {
    counts_[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
    counts_[RowDomain::Outputs] = counts_[RowDomain::LmHeadRows] = static_cast<int>(batch.outputs.size());
  }

  OpCost operator()(const op::Matmul& o) const {
    return product(o.weights.front()->info(), 1, o.output, o.groups);
  }
  OpCost operator()(const op::GatedMatmul& o) const {
    return product(o.gate.front()->info(), 2, o.output, o.groups);
  }

  OpCost operator()(const op::HeadMatmul& o) const {
    return product(o.weights.front()->info(), static_cast<int>(o.weights.size()), o.output, std::nullopt);
  }

  OpCost operator()(const op::Attention& o) const {
    const op::AttentionSpec& spec = o.spec;
    const bool selects_tokens = o.selection && !o.compressed;
    KeyReads reads = key_reads(o.output, [&](int tokens) {
      if (selects_tokens) return Seen{o.selection->spec.visible_tokens(tokens), 0, tokens};
      const int first = spec.window != 0 ? std::max(0, tokens - spec.window) : 0;
      return Seen{tokens - first, first, tokens};
    });
    if (o.compressed) {
      const auto [pairs, keys] = key_reads(o.output, [&](int tokens) {
        const int entries = tokens / o.compressed->ratio;
        return Seen{o.selection ? o.selection->spec.chosen(tokens) : entries, 0, entries};
      });
      reads = {reads.pairs + pairs, reads.keys + keys};
    }
    return {.cache_bytes = reads.keys * entry_bytes(o.cache, spec),
            .attention_macs = reads.pairs * spec.query_heads * (2 * spec.head_dim + spec.rotary_key_dim)};
  }

  // A row that keeps all its candidates need not score them.
  OpCost operator()(const op::Indexer& o) const {
    const op::SelectionSpec& spec = o.selection;
    const auto [pairs, keys] = key_reads(o.output, [&](int tokens) {
      const int scored = spec.candidates(tokens) > spec.top_k ? spec.candidates(tokens) : 0;
      const int entries = scored * (spec.per_head ? spec.unit : 1);
      return Seen{entries, 0, entries};
    });
    return {.cache_bytes = keys * entry_bytes(o.source.cache, o.spec),
            .attention_macs = pairs * program_[o.queries].width};
  }

  OpCost operator()(const op::CausalConv& o) const {
    const double channels = program_[o.output].width;
    return recurrence((o.taps - 1) * channels, o.taps * channels);
  }

  // Each number of the state is multiplied into S^T k, updated, and multiplied into the output.
  OpCost operator()(const op::DeltaRule& o) const {
    const double state = static_cast<double>(o.spec.value_heads) * o.spec.key_dim * o.spec.value_dim;
    return recurrence(state, 3 * state);
  }

  OpCost operator()(const auto& /*light op*/) const { return {}; }

 private:
  // A row sees `count` of the keys from `first` up to `end`.
  struct Seen {
    int count, first, end;
  };
  struct KeyReads {
    double pairs = 0;  // of a row and a key
    double keys = 0;   // the most that a step must read, if it reads none twice
  };

  // `seen_by` takes the number of tokens up to and including a row's.
  template <typename SeenBy>
  KeyReads key_reads(BufferId output, SeenBy seen_by) const {
    const bool all_tokens = program_[output].rows.domain == RowDomain::Tokens;
    struct Total {
      double pairs;
      int first, end;
    };
    std::map<int, Total> by_sequence;
    for (int row = 0; row < program_[output].rows.count(counts_); ++row) {
      const Batch::Token& token = batch_.tokens[all_tokens ? row : batch_.outputs[row].row];
      const Seen seen = seen_by(token.position + 1);
      Total& total = by_sequence.try_emplace(token.sequence, Total{0, seen.first, 0}).first->second;
      total.pairs += seen.count;
      total.end = seen.end;
    }
    KeyReads reads;
    for (const auto& [sequence, total] : by_sequence) {
      reads.pairs += total.pairs;
      reads.keys += std::min<double>(total.pairs, total.end - total.first);
    }
    return reads;
  }

  double entry_bytes(BufferId cache, const op::AttentionSpec& spec) const {
    return static_cast<double>(program_[cache].row_bytes()) / spec.block_entries();
  }

  // A step writes each sequence's state once, and first reads it unless the sequence starts here.
  OpCost recurrence(double state_floats, double macs_per_token) const {
    std::map<int, int> passes_by_sequence;
    for (const Batch::Token& token : batch_.tokens)
      passes_by_sequence.try_emplace(token.sequence, token.position == 0 ? 1 : 2);
    OpCost cost{.float_macs = macs_per_token * static_cast<double>(batch_.tokens.size())};
    for (const auto& [sequence, passes] : passes_by_sequence)
      cost.cache_bytes += passes * state_floats * sizeof(float);
    return cost;
  }

  OpCost product(const WeightInfo& weight, int matrices, BufferId output,
                 const std::optional<op::Groups>& groups) const {
    const double rows = program_[output].rows.count(counts_);
    double reads = std::min(rows, 1.0);
    if (groups) reads = batch_.tokens.size() == 1 ? rows : experts_used_.at(groups->offsets);
    OpCost cost{.weight_bytes = matrices * reads * static_cast<double>(weight.bytes())};
    const bool int8 = weight.activations.type == ActivationFormat::Type::Int8;
    double& macs = int8 ? cost.int8_macs : has_bf16_kernels(weight.format) ? cost.bf16_macs : cost.float_macs;
    macs = matrices * rows * weight.rows * weight.columns;
    return cost;
  }

  const Program& program_;
  const Batch& batch_;
  const std::map<BufferId, int>& experts_used_;

  RowCounts counts_;
};

}  // namespace

double OpCost::min_seconds(const Peaks& peaks) const {
  const double arithmetic = int8_macs / peaks.int8_macs + bf16_macs / peaks.bf16_macs +
                            float_macs / peaks.float_macs + attention_macs / peaks.attention_macs;
  return std::max((weight_bytes + cache_bytes) / peaks.read_bytes, arithmetic);
}

std::vector<OpCost> step_costs(const Program& program, std::initializer_list<GraphId> graphs,
                               const Batch& batch, const std::map<BufferId, int>& experts_used) {
  const StepCost cost(program, batch, experts_used);
  std::vector<OpCost> costs;
  for (const GraphId graph : graphs) {
    for (const Op& op : program.graphs[static_cast<std::size_t>(graph)])
      costs.emplace_back(std::visit(cost, op)).kind = kind_of(op);
  }
  return costs;
}

}  // namespace moesaic
