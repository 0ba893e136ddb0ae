#include <map>
#include <utility>

#include "program/passes/passes.h"

namespace moesaic {
namespace {

// Moves each Reader op into the `epilogue` of the Writer op whose `result` is its `operand`.
template <typename Writer, typename Reader>
void fuse(Program& program, BufferId Writer::* result, BufferId Reader::* operand,
          std::optional<Reader> Writer::* epilogue) {
  for (std::vector<Op>& ops : program.graphs) {
    std::vector<Op> kept;
    std::map<BufferId, std::size_t> writers;  // whose epilogue is free
    for (Op& op : ops) {
      if (const auto* writer = std::get_if<Writer>(&op); writer != nullptr && !(writer->*epilogue))
        writers[writer->*result] = kept.size();
      auto* reader = std::get_if<Reader>(&op);
      if (reader == nullptr || !writers.contains(reader->*operand)) {
        kept.push_back(std::move(op));
        continue;
      }
      const std::size_t index = writers.extract(reader->*operand).mapped();
      std::get<Writer>(kept[index]).*epilogue = std::move(*reader);
    }
    ops = std::move(kept);
  }
}

}  // namespace

void fuse_attention_quantization(Program& program) {
  fuse(program, &op::Attention::output, &op::Quantize::input, &op::Attention::quantize);
}

void fuse_grouping(Program& program) {
  fuse(program, &op::Route::experts, &op::GroupByExpert::experts, &op::Route::grouping);
}

}  // namespace moesaic
