#pragma once

#include <memory>

#include "core/threads/task_pool.h"
#include "generate/admission.h"
#include "generate/event_sink.h"
#include "generate/generation.h"
#include "generate/input/input_processor.h"
#include "generate/options.h"
#include "generate/stat_logger.h"
#include "generate/text_model.h"
#include "text/grammar/compile_queue.h"
#include "text/grammar/grammar_compiler.h"

namespace moesaic {

// The entry to the generation layer: typed requests go in, and ordered events come out. A client does this:
//
//   generator.admit(generator.inputs().prepare(std::move(request)), sink)->start();
//
// or calls run_batch(), which blocks. Every method may be called from any thread. The destructor waits for
// the open requests, so cancel them first.
class Generator {
 public:
  // `model` and `stats` must outlive this object.
  Generator(TextModel& model, GeneratorOptions options, StatLogger* stats = nullptr);

  TextModel& model() { return model_; }
  const InputProcessor& inputs() const { return inputs_; }

  // Gives a request its place in the queue, and its memory from the calling thread's account. If either is
  // refused, this throws, and the sink hears nothing.
  std::shared_ptr<Generation> admit(std::shared_ptr<const PreparedRequest> request,
                                    std::shared_ptr<EventSink> sink);
  int open_requests() const { return admission_.open_requests(); }

 private:
  TextModel& model_;
  const GeneratorOptions options_;
  StatLogger no_stats_;
  StatLogger& stats_;
  const InputProcessor inputs_;
  const GrammarCompiler compiler_;
  Admission admission_;
  // The pools are separate, so that neither large replies nor new grammars hold up the other streams. The
  // compile queue feeds the pools above it, and so is drained before them.
  TaskPool small_output_;
  TaskPool large_output_;
  CompileQueue compile_queue_;
};

}  // namespace moesaic
