#pragma once

#include <memory>
#include <string>

#include "program/plan.h"

namespace moesaic {

// A plan whose ops are bound to kernels and whose weights are loaded. It must not outlive its back end.
class Executable {
 public:
  virtual ~Executable() = default;

  // Of a shared buffer. It stays valid, and may be used between replays.
  virtual BufferView view(BufferId buffer) = 0;
  // Computes the first `counts` rows of each domain, which must be within the plan's capacity.
  virtual void replay(ListId list, const RowCounts& counts) = 0;
};

enum class WeightLayout {
  Plain,  // rows as the checkpoint has them
  Tiled,  // repacked at load into the back end's tiles
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "avx2".
  virtual std::string name() const = 0;
  virtual bool runs_fused_ops() const = 0;
  // Throws an Error for an op that the back end cannot run, or a weight that it cannot read.
  virtual std::unique_ptr<Executable> bind(Plan plan, WeightLayout layout) = 0;
};

}  // namespace moesaic
