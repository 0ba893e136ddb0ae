#pragma once

#include "backend/suite/harness.h"

namespace moesaic::test {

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
inline Candidate editing(Candidate candidate, const Edit& edit) {
  candidate.make = [make = candidate.make, edit](int threads, LaunchMode mode) {
    return std::make_unique<EditingBackend>(make(threads, mode), edit);
  };
  return candidate;
}

}  // namespace moesaic::test
