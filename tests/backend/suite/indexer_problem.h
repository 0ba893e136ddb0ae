#pragma once

#include "backend/suite/harness.h"

namespace moesaic::test {

struct IndexerCase {
  std::vector<int> lengths;  // of whole sequences
  op::SelectionSpec spec;
  int heads = 1;
  int dim = 8;
  CacheType type = CacheType::Bf16;
  bool weighted = false;
  // If this is not 0, only the last tokens of each sequence select, so that a long context is cheap.
  int selecting = 0;
  // Every number is a small integer times a power of two, so the scores are exact in any precision and order,
  // and many of them tie. Otherwise the numbers are random floats.
  bool exact = true;
  int nan_period = 0;  // One in this many keys has a NaN, and so has the last row's query.
};

class IndexerProblem : public Problem {
 public:
  explicit IndexerProblem(const IndexerCase& wanted);

  Value result;

 private:
  AttentionMetadata place_rows();
  std::vector<float> numbers(int width);
  Value keys();

  const IndexerCase case_;
};

}  // namespace moesaic::test
