#include "engine/startup/self_test_problem.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "program/caches.h"
#include "program/weights/random_weight.h"

namespace moesaic {

// The sequence's KV blocks are in order, so a token's slot is its position.
SelfTestProblem::SelfTestProblem(CacheType cache_type) : cache_type_(cache_type) {
  ops.begin_graph();
  metadata_.positions = metadata_.slots = ops.input("positions", RowDomain::Tokens, RowFormat::I32);
  metadata_.sequences = ops.input("sequences", RowDomain::Tokens, RowFormat::I32);
  metadata_.block_table =
      ops.input("block table", RowDomain::Sequences, RowFormat::I32, kv_blocks_for(kTokens));
}

Value SelfTestProblem::state_updates() {
  if (!updates_) updates_ = ops.state_updates();
  return *updates_;
}

std::vector<float> SelfTestProblem::values(int count) {
  std::vector<float> result(count);
  std::ranges::generate(result, [&] { return std::uniform_real_distribution<float>(-1, 1)(random_); });
  return result;
}

Value SelfTestProblem::input(std::vector<float> numbers) {
  const Value value =
      ops.input("input", RowDomain::Tokens, RowFormat::F32, static_cast<int>(numbers.size()) / kTokens);
  inputs_[value] = std::move(numbers);
  return value;
}

Weight SelfTestProblem::weight(WeightInfo format, int rows, int columns) {
  format.rows = rows;
  format.columns = columns;
  return random_weight(std::move(format), random_());
}

void SelfTestProblem::check(std::string name, Value value, double tolerance) {
  checks_.push_back({std::move(name), ops.share(value), tolerance});
}

void SelfTestProblem::compare(Backend& backend, Backend& reference) const {
  const std::unique_ptr<Executable> tested = run(backend);
  const std::unique_ptr<Executable> trusted = run(reference);
  for (const Check& entry : checks_) {
    const std::vector<float> actual = read(*tested, backend.activation_type(), entry.value);
    const std::vector<float> expected = read(*trusted, reference.activation_type(), entry.value);
    float largest = 0;
    float worst = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const float error = std::abs(actual[i] - expected[i]);
      largest = std::max(largest, std::abs(expected[i]));
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    const bool is_rounded =
        ops[entry.value].format == RowFormat::Float && backend.activation_type() != FloatType::F32;
    if (worst > (entry.tolerance + (is_rounded ? kBf16Spacing / 2 : 0)) * largest) {
      fail(
          "self-test: the {} {} kernel is off by {:.3g} on values up to {:.3g}, so its answers cannot be "
          "trusted; choose other kernels with --device or --isa",
          backend.name(), entry.name, worst, largest);
    }
  }
}

std::vector<float> SelfTestProblem::results(Backend& backend) const {
  const std::unique_ptr<Executable> executable = run(backend);
  std::vector<float> all;
  for (const Check& entry : checks_)
    std::ranges::copy(read(*executable, backend.activation_type(), entry.value), std::back_inserter(all));
  return all;
}

std::unique_ptr<Executable> SelfTestProblem::run(Backend& backend) const {
  RowCounts counts;
  counts[RowDomain::Tokens] = kTokens;
  counts[RowDomain::Sequences] = 1;
  counts[RowDomain::KvBlocks] = counts[RowDomain::WindowBlocks] = kv_blocks_for(kTokens);
  counts[RowDomain::StateSlots] = 1;
  Program program = ProgramBuilder(ops).finish();
  set_cache_type(program, cache_type_);
  std::unique_ptr<Executable> executable = backend.compile(std::move(program), counts, {}).load();

  for (int row = 0; row < kTokens; ++row) {
    *executable->view(metadata_.positions).row<std::int32_t>(row) = row;
    executable->view(metadata_.block_table).row<std::int32_t>(0)[row / kKvBlockSize] = row / kKvBlockSize;
    for (const auto& [input, numbers] : inputs_) {
      const std::size_t width = ops[input].width;
      std::copy_n(numbers.data() + row * width, width, executable->view(input).row<float>(row));
    }
  }
  if (updates_) {
    // The results then depend on a stored state and on a replayed token.
    StateUpdate update{.rows = kTokens, .store_count = 1, .stores = {{{kTokens - 1, 0}}}};
    *executable->view(*updates_).row<StateUpdate>(0) = update;
    executable->launch(GraphId{}, counts);
    update.source = 0;
    update.replayed = update.log = 1;
    update.stores[0].after = 1 + kTokens;
    *executable->view(*updates_).row<StateUpdate>(0) = update;
  }
  executable->launch(GraphId{}, counts);
  return executable;
}

std::vector<float> SelfTestProblem::read(Executable& executable, FloatType activations, Value value) const {
  const FloatType type = float_type_of(ops[value].format).value_or(activations);
  const BufferView rows = executable.view(value);
  std::vector<float> numbers;
  for (int row = 0; row < kTokens; ++row) {
    for (int column = 0; column < ops[value].width; ++column) {
      numbers.push_back(ops[value].format == RowFormat::I32
                            ? static_cast<float>(rows.row<std::int32_t>(row)[column])
                            : load_float(type, rows.row(row) + column * size_of(type)));
    }
  }
  return numbers;
}

}  // namespace moesaic
