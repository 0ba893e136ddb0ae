#include "backend/cuda/execution/command_stream.h"

#include <thread>

namespace moesaic::cuda {

void Fence::record() {
  check(cudaEventRecord(event_.get(), stream_.get()), "launching a graph");
  number_ = ++stream_.recorded_;
}

bool Fence::done() const {
  if (stream_.has_passed(number_)) return true;
  const cudaError_t status = cudaEventQuery(event_.get());
  if (status == cudaErrorNotReady) {
    if (stream_.watch) stream_.watch();
    return false;
  }
  check(status, "running a step");
  stream_.passed_ = number_;
  return true;
}

void Fence::wait() const {
  if (stream_.watch) {
    while (!done()) std::this_thread::yield();
  } else if (!stream_.has_passed(number_)) {
    check(cudaEventSynchronize(event_.get()), "running a step");
    stream_.passed_ = number_;
  }
}

void CommandStream::synchronize() {
  end_.record();
  end_.wait();
}

}  // namespace moesaic::cuda
