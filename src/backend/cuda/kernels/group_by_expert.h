#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

struct GroupingArguments {
  LiveRows rows;
  DeviceRows experts, offsets, source_rows, pair_rows, load;
};

cudaError_t launch_group_by_expert(const GroupingArguments& arguments, cudaStream_t stream);

}  // namespace moesaic::cuda
