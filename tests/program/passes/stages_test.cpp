#include <map>

#include "program/passes/passes.h"
#include "program/passes/stages.h"
#include "program/sketch.h"

namespace moesaic::test {
namespace {

Plan make_plan(Program program) {
  assign_types(program, FloatType::F32);
  return plan_in_stages(program, step_counts(), unpadded_stride);
}

// A Use is one op's access to one buffer.
struct Use {
  int op;  // counted through the stages
  int stage;
  const RowChain* chain;
  Access access;
  bool overwritable;  // it is the first operand, or the output, of an op that can work in place
};

std::map<BufferId, std::vector<Use>> uses_in(std::vector<Stage>& stages) {
  std::map<BufferId, std::vector<Use>> uses;
  int count = 0;
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    const auto note = [&](Op& op, const RowChain* chain) {
      const Signature described = signature(op);
      for (const Operand& operand : described.operands) {
        const bool at_an_end = &operand == described.operands.data() || operand.access == Access::Write;
        uses[*operand.buffer].push_back(
            {count, stage, chain, operand.access, described.in_place && at_an_end});
      }
      ++count;
    };
    for (RowChain& chain : stages[stage].chains) {
      for (Op& op : chain.ops) note(op, &chain);
    }
    for (Op& op : stages[stage].ops) note(op, nullptr);
  }
  return uses;
}

// Returns whether `early` is over before `late` starts, on any number of threads.
bool precedes(const Use& early, const Use& late) {
  if (early.stage != late.stage) return early.stage < late.stage;
  const bool one_row = early.chain != nullptr && early.chain == late.chain &&
                       early.access != Access::AnyRow && late.access != Access::AnyRow;
  return one_row && (early.op < late.op || (early.op == late.op && early.overwritable && late.overwritable));
}

// Returns whether `late` may be written over `early`. Within a stage, their rows must coincide.
bool may_reuse(const Plan& plan, const std::map<BufferId, std::vector<Use>>& uses, BufferId early,
               BufferId late) {
  const Use& write = uses.at(late).front();
  const bool aligned = plan.offsets[static_cast<int>(early)] == plan.offsets[static_cast<int>(late)] &&
                       plan.strides[static_cast<int>(early)] == plan.strides[static_cast<int>(late)];
  return plan[early].role == BufferRole::Scratch && plan[late].role == BufferRole::Scratch &&
         std::ranges::all_of(uses.at(early), [&](const Use& use) {
           return precedes(use, write) && (use.stage < write.stage || aligned);
         });
}

TEST(Plan, RandomProgramsHaveNoRaceAndNoOverlapOfLiveBuffers) {
  int reuses = 0;
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Program program = random_sketch(seed).program();
    if (seed % 2 == 1) skip_unread_rows(program, GraphId{});
    if (seed % 4 >= 2) fuse_gated_matmuls(program);
    Plan plan = make_plan(program);
    const auto uses = uses_in(plan.graphs[0]);
    const auto start = [&](BufferId id) { return plan.offsets[static_cast<int>(id)]; };
    const auto end = [&](BufferId id) { return start(id) + plan.bytes_of(id); };

    for (const auto& [id, own_uses] : uses) {
      const auto write = std::ranges::find(own_uses, Access::Write, &Use::access);
      for (const Use& use : own_uses) {
        ASSERT_TRUE(write == own_uses.end() || &use == &*write || precedes(*write, use))
            << plan[id].describe();
      }
      ASSERT_LE(end(id), plan.bytes);
      for (auto other = uses.upper_bound(id); other != uses.end(); ++other) {
        if (end(id) <= start(other->first) || end(other->first) <= start(id)) continue;
        ASSERT_TRUE(may_reuse(plan, uses, id, other->first) || may_reuse(plan, uses, other->first, id))
            << plan[id].describe() << " and " << plan[other->first].describe();
        ++reuses;
      }
    }
  }
  EXPECT_GT(reuses, 1000);
}

TEST(Plan, RowWiseOpsShareOneStageAndOneBuffer) {
  Sketch s;
  const Value first = s.norm(s.x);
  const Value last = s.add(s.scale(first, 2), s.x);
  const Plan plan = make_plan(s.program());
  EXPECT_EQ(plan.graphs[0].size(), 1U);
  EXPECT_EQ(plan.offsets[static_cast<int>(first)], plan.offsets[static_cast<int>(last)]);
}

TEST(Plan, RefusesAScratchValueFromAnotherGraph) {
  Sketch s;
  const Value hidden = s.norm(s.x);
  s.begin_graph();
  s.scale(hidden, 2);
  EXPECT_THAT([&] { make_plan(s.program()); }, fails_with("rms_norm f32[tokens, 8] is read"));
  s.share(hidden);
  EXPECT_EQ(make_plan(s.program()).graphs.size(), 2U);
}

}  // namespace
}  // namespace moesaic::test
