#pragma once

namespace moesaic {

// These are the sizes of the loaded model that bound a request.
struct ModelInfo {
  int vocabulary_size = 0;
  int max_model_len = 0;
};

}  // namespace moesaic
