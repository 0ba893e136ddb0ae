#include "program/partitioned_backend.h"
#include "program/passes/passes.h"
#include "program/sketch.h"

namespace moesaic::test {
namespace {

// These collectives run an all-gather as the scaling by 0.5 that it has replaced.
class HalvingCollectives final : public Collectives {
 public:
  explicit HalvingCollectives(const Program& program) : program_(program) {}

  void attach(Executable& executable) override { executable_ = &executable; }
  bool waits_in(const Op& /*collective*/) const override { return true; }
  std::vector<RowCounts> padded_bounds() const override { return {}; }
  std::size_t padded_bound_of(const RowCounts& /*counts*/, bool /*dispatches*/) const override { return 0; }
  void enqueue_padded(const Op& /*collective*/, const RowCounts& /*bound*/) override { FAIL(); }

  void run(const Op& collective, RowCounts& counts) override {
    const auto& gather = std::get<op::AllGather>(collective);
    const BufferView from = executable_->view(gather.input);
    const BufferView to = executable_->view(gather.output);
    // Other ranks may read the input at any time during a collective, so the output must not overlap it.
    const int rows = program_[gather.input].rows.count(counts);
    for (int row = 0; row < rows; ++row) std::fill_n(to.row<float>(row), kWidth, NAN);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < kWidth; ++column)
        to.row<float>(row)[column] = from.row<float>(row)[column] / 2;
    }
  }

 private:
  const Program& program_;
  Executable* executable_ = nullptr;
};

TEST(Partition, CuttingAtCollectivesChangesNoBitOfARandomProgram) {
  int expert_collectives = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Sketch s = random_sketch(seed);
    Program program = s.program();
    for (Op& op : program[s.graph]) {
      const auto* scale = std::get_if<op::Unary>(&op);
      if (scale == nullptr) continue;
      op = op::AllGather{scale->input, scale->output};
      expert_collectives += program.is_expert_op(op) ? 1 : 0;
    }
    auto backend = std::make_unique<PartitionedBackend>(make_reference_backend());
    backend->set_collectives(std::make_unique<HalvingCollectives>(program));
    ASSERT_TRUE(s.results(program, std::move(backend)) == s.results(s.program())) << "seed " << seed;
  }
  EXPECT_GT(expert_collectives, 50);
}

TEST(Partition, PutsOpsWhereTheyDelayNoCollective) {
  Sketch s;
  const auto gather = [&](Value y) { return s.all_gather(y, op::AllGather::Group::Replica, {0, kWidth}); };
  const Value first = gather(s.norm(s.x));
  const Value independent = s.scale(s.x, 2);
  const Value second = gather(independent);
  const Value deeper = s.linear(independent);
  const Value last = s.add(s.add(first, second), deeper);
  const Partition parts = partition(s.program());

  const std::vector<Segment>& segments = parts.segments.at(0);
  ASSERT_EQ(segments.size(), 3U);
  EXPECT_EQ(std::get<op::AllGather>(segments[0].cut.value()).output, first);
  EXPECT_EQ(std::get<op::AllGather>(segments[1].cut.value()).output, second);
  EXPECT_FALSE(segments[2].cut);
  const std::vector<std::vector<Op>>& graphs = parts.program.graphs;
  EXPECT_EQ(std::get<op::Unary>(graphs.at(0).at(1)).output, independent);
  EXPECT_THAT(std::get<op::GraphBreak>(graphs.at(1).at(0)),
              testing::FieldsAre(std::vector{independent}, std::vector{second}));
  EXPECT_EQ(graphs.at(1).size(), 1U);
  EXPECT_EQ(std::get<op::Matmul>(graphs.at(2).at(0)).output, deeper);
  EXPECT_EQ(std::get<op::Binary>(graphs.at(2).back()).output, last);
}

TEST(Partition, TheDevicesExpertsAndTheSharedOneRunBesideTheHosts) {
  Sketch s;
  const Value routed = s.experts(s.x, s.router(s.x));
  s.add(routed, s.linear(s.norm(s.linear(s.x))));
  Program program = s.program();
  ASSERT_EQ(mark_expert_layers(program).size(), 1U);
  const Partition parts = partition(program);

  std::vector<std::size_t> matmuls;
  for (const std::vector<Op>& graph : parts.program.graphs)
    matmuls.push_back(all<op::Matmul>({{}, {graph}}).size());
  EXPECT_THAT(matmuls, testing::ElementsAre(1, 3 + 2, 0));
  EXPECT_TRUE(std::holds_alternative<op::OffloadExperts>(parts.segments[0][0].cut.value()));
  EXPECT_TRUE(std::holds_alternative<op::AwaitExperts>(parts.segments[0][1].cut.value()));
}

TEST(Partition, AValueThatALaterSegmentReadsIsNotFusedAway) {
  Sketch s;
  const Value gate = s.linear(s.x);
  const Value inner = s.swiglu(gate, s.linear(s.x));
  s.add(gate, s.all_gather(inner, op::AllGather::Group::Replica, {0, kWidth}));
  Program program = partition(s.program()).program;
  fuse_gated_matmuls(program);
  EXPECT_TRUE(all<op::GatedMatmul>(program).empty());
}

}  // namespace
}  // namespace moesaic::test
