// The GPU's attention and indexer take rows of formats that a model does not record.

#include "backend/suite/attention_problem.h"
#include "backend/suite/indexer_problem.h"

namespace moesaic::test {
namespace {

using Edit = std::function<void(Program&)>;

class EditingBackend final : public Backend {
 public:
  EditingBackend(std::unique_ptr<Backend> inner, Edit edit)
      : inner_(std::move(inner)), edit_(std::move(edit)) {}

  std::string name() const override { return inner_->name(); }
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    edit_(program);
    return inner_->compile(std::move(program), capacity, options);
  }

 private:
  std::unique_ptr<Backend> inner_;
  Edit edit_;
};

// Returns a candidate that edits each program before it compiles it.
Candidate editing(Candidate candidate, const Edit& edit) {
  candidate.make = [make = candidate.make, edit](int threads, LaunchMode mode) {
    return std::make_unique<EditingBackend>(make(threads, mode), edit);
  };
  return candidate;
}

template <typename Description>
Description last_op(const Problem& problem) {
  return std::get<Description>(ProgramBuilder(problem.ops).finish().graphs[0].back());
}

template <typename Description>
Candidate with_last_op(const Candidate& candidate, const Description& op) {
  return editing(candidate, [op](Program& program) { program.graphs[0].back() = op; });
}

Output rounded_to_bf16(Output output) {
  for (std::size_t row = 0; row < output.rows.size(); ++row) {
    std::vector<std::byte> narrow(output.rows[row].size() / 2);
    for (std::size_t i = 0; i < narrow.size() / 2; ++i)
      store_float(FloatType::Bf16, output.at<float>(row, i), &narrow[2 * i]);
    output.rows[row] = narrow;
  }
  return output;
}

// Returns an input with the rounded values of an f32 buffer.
Value bf16_copy(Problem& problem, Value value) {
  const Output rounded = rounded_to_bf16(problem.on_reference(value));
  std::vector<std::byte> bytes;
  for (const std::vector<std::byte>& row : rounded.rows) bytes.insert(bytes.end(), row.begin(), row.end());
  return problem.input(RowFormat::Bf16, rounded.buffer.width, bytes, rounded.buffer.rows.domain);
}

// The long contexts have two KV splits, which one block sums in the step of many rows, and two otherwise.
TEST_P(EveryBackend, AttentionOnBf16RowsGivesTheRoundedBitsOfF32Rows) {
  std::vector<std::int32_t> many_rows(300);
  many_rows.back() = 519;
  const std::vector<AttentionCase> cases{
      {.lengths = {520}, .spec = gqa(2, 1, 64), .attending = many_rows},
      {.lengths = {520}, .spec = gqa(3, 1, 128), .attending = {3, 519}},
      {.lengths = {520}, .spec = mla(3, 21, 6), .attending = many_rows},
      {.lengths = {5, 2}, .spec = gqa(6, 2, 35), .type = CacheType::F16, .sinks = true},
      {.lengths = {3}, .spec = mla(2, 32, 16), .type = CacheType::F16},
      {.lengths = {12}, .spec = sparse(mla(3, 24, 8)), .selection = {{5}}},
  };
  for (AttentionCase wanted : cases) {
    SCOPED_TRACE(wanted.spec.head_dim);
    wanted.query_type = FloatType::Bf16;
    AttentionProblem problem(wanted);
    auto op = last_op<op::Attention>(problem);
    op.queries = bf16_copy(problem, op.queries);
    if (op.rotary_queries) op.rotary_queries = bf16_copy(problem, *op.rotary_queries);
    const Output wide = problem.on(GetParam(), problem.result);
    op.output = problem.ops.input("output", wide.buffer.rows.domain, RowFormat::Bf16, wide.buffer.width);
    EXPECT_TRUE(same_bits(problem.on(with_last_op(GetParam(), op), op.output), rounded_to_bf16(wide)));
  }
}

// The problem's numbers are exact in bf16.
TEST_P(EveryBackend, TheIndexerTakesBf16QueriesAndHeadWeights) {
  IndexerProblem problem({.lengths = {30}, .spec = {7}, .heads = 3, .dim = 11, .weighted = true});
  auto op = last_op<op::Indexer>(problem);
  op.queries = bf16_copy(problem, op.queries);
  op.head_weights = bf16_copy(problem, op.head_weights.value());
  EXPECT_TRUE(same_bits(problem.on(with_last_op(GetParam(), op), problem.result),
                        problem.on_reference(problem.result)));
}

}  // namespace
}  // namespace moesaic::test
