#include <fmt/core.h>

#include "program/builder.h"
#include "program/caches.h"

// This part of the builder records rotary embeddings, and the ops that write or read a KV cache.
namespace moesaic {
namespace {

op::CacheReader reader_of(Value cache, const AttentionMetadata& metadata) {
  return {metadata.positions, metadata.sequences, metadata.block_table, cache};
}

bool is_valid(const op::SelectionSpec& spec) {
  return spec.top_k >= 0 && spec.unit > 0 && spec.local_units >= 0;
}

}  // namespace

Value ProgramBuilder::rope_angles(Value positions, const std::vector<float>& frequencies, float factor,
                                  int offset) {
  check(is(positions, RowFormat::I32) && !frequencies.empty(), "rope_angles", {positions});
  for (const Op& op : program_.graphs.back()) {
    const auto* known = std::get_if<op::RopeAngles>(&op);
    if (known != nullptr && known->positions == positions && known->frequencies == frequencies &&
        known->factor == factor && known->offset == offset)
      return known->output;
  }
  const Value output = scratch("rope_angles", program_[positions].rows, RowFormat::F32,
                               2 * static_cast<int>(frequencies.size()));
  record(op::RopeAngles{positions, output, frequencies, factor, offset});
  return output;
}

Value ProgramBuilder::rope(Value input, Value angles, std::optional<int> head_dim,
                           op::RotaryChannels channels) {
  const int dim = head_dim.value_or(program_[angles].width);
  check(is_float(input) && program_[input].rows == program_[angles].rows && channels.first >= 0 &&
            dim >= channels.first + program_[angles].width && program_[input].width % dim == 0,
        "rope", {input, angles});
  const Value output = scratch_like("rope", input);
  record(op::Rope{input, angles, output, dim, channels});
  return output;
}

Value ProgramBuilder::cache_write(Value first, Value second, const AttentionMetadata& metadata,
                                  const op::AttentionSpec& spec, FloatType type) {
  const Rows tokens = program_[metadata.slots].rows;
  const auto [first_dim, second_dim] = spec.cached_dims();
  check(is_float(first, tokens, spec.kv_heads * first_dim) &&
            is_float(second, tokens, spec.kv_heads * second_dim) && spec.compress_ratio > 0 &&
            (spec.sparse || (second_dim > 0 && spec.compress_ratio == 1)),
        fmt::format("cache_write of {} heads of {} + {} as {}", spec.kv_heads, first_dim, second_dim,
                    name_of(type)),
        {first, second, metadata.slots});
  const Value cache = program_.add(cache_buffer(spec, cache_type(type)));
  op::CacheWrite write{{first, second}, metadata.slots, cache, spec};
  if (spec.compress_ratio > 1) write.positions = metadata.positions;
  record(write);
  return cache;
}

Value ProgramBuilder::attention(Value queries, Value cache, const AttentionMetadata& metadata,
                                const op::AttentionSpec& spec, std::optional<Value> rotary_queries,
                                std::vector<float> sinks, const SparseKeys& sparse) {
  const Rows rows = program_[queries].rows;
  const std::string name = fmt::format("attention of {} heads on {}", spec.query_heads, spec.kv_heads);
  check(is_float(queries, rows, spec.query_heads * spec.head_dim) && spec.query_heads % spec.kv_heads == 0 &&
            program_[cache].role == BufferRole::Cache &&
            rotary_queries.has_value() == (spec.rotary_key_dim > 0) && spec.compress_ratio == 1 &&
            spec.window >= 0 && (sinks.empty() || std::ssize(sinks) == spec.query_heads),
        name, {queries, cache});
  if (rotary_queries)
    check(is_float(*rotary_queries, rows, spec.query_heads * spec.rotary_key_dim), name,
          {queries, *rotary_queries});
  const auto& [selection, compressed] = sparse;
  if (compressed) {
    check(spec.sparse && compressed->ratio > 0 && program_[compressed->cache].role == BufferRole::Cache, name,
          {queries, compressed->cache});
  }
  if (selection) {
    const Buffer& candidates = program_[selection->candidates];
    const op::SelectionSpec& rule = selection->spec;
    check(spec.sparse && is_valid(rule) && is(selection->candidates, RowFormat::I32) &&
              candidates.rows == rows &&
              candidates.width == (rule.per_head ? spec.kv_heads : 1) * rule.top_k &&
              (compressed ? rule.unit == compressed->ratio && rule.local_units == 0
                          : spec.window == 0 && rule.top_k + rule.local_units > 0),
          name, {queries, selection->candidates});
  }
  const Value output = scratch("attention", rows, RowFormat::Float, program_[queries].width);
  record(op::Attention{queries, rotary_queries, metadata.positions, metadata.sequences, metadata.block_table,
                       cache, output, spec, std::move(sinks), selection, compressed});
  return output;
}

Value ProgramBuilder::compress(Value values, Value gates, const AttentionMetadata& window, int ratio,
                               bool overlaps, std::vector<float> biases, FloatType type) {
  const int width = program_[values].width;
  const int gate_width = program_[gates].width;
  const int halves = overlaps ? 2 : 1;
  check(ratio > 0 && width > 0 && width % halves == 0 && (gate_width == 0 || gate_width == width) &&
            std::ssize(biases) == std::ptrdiff_t{ratio} * gate_width,
        fmt::format("compress by {}", ratio), {values, gates});
  op::AttentionSpec spec = op::AttentionSpec::entries(width, gate_width);
  // A window of 1 keeps the token's own KV block, which is enough if no group reaches into another.
  spec.window = !overlaps && kKvBlockSize % ratio == 0 ? 1 : halves * ratio;
  const Value cache = cache_write(values, gates, window, spec, type);
  std::get<op::CacheWrite>(program_.graphs.back().back()).keeps_type = true;
  const Value output = scratch("compress", program_[values].rows, RowFormat::Float, width / halves);
  record(op::Compress{reader_of(cache, window), output, spec, ratio, overlaps, std::move(biases)});
  return output;
}

op::Selection ProgramBuilder::indexer(Value queries, std::optional<Value> head_weights, Value keys,
                                      const AttentionMetadata& metadata, const op::SelectionSpec& spec,
                                      FloatType type) {
  const Rows rows = program_[keys].rows;
  const int dim = program_[keys].width;
  const int heads = dim > 0 ? program_[queries].width / dim : 0;
  check(is_valid(spec) && heads > 0 && is_float(queries, rows, heads * dim) &&
            (!head_weights || (!spec.per_head && is_float(*head_weights, rows, heads))),
        fmt::format("indexer of {} heads", heads), {queries, keys});
  const auto entries = op::AttentionSpec::entries(dim, 0, spec.per_head ? 1 : spec.unit);
  const Value cache = cache_write(keys, slice(keys, 0, 0), metadata, entries, type);
  const Value output = scratch("indexer", rows, RowFormat::I32, (spec.per_head ? heads : 1) * spec.top_k);
  record(op::Indexer{queries, head_weights, reader_of(cache, metadata), output, entries, spec});
  return {output, spec};
}

}  // namespace moesaic
