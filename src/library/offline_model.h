#pragma once

#include <string>
#include <vector>

#include "flags/tables/serve_settings.h"
#include "generate/generator.h"
#include "generate/text_model.h"
#include "server/openai/request_reader.h"

namespace moesaic {

// A model that serves its own process, behind the C++ API and the Python module.
struct OfflineModel {
  // `flags` are those of `moesaic serve`. Throws an Error that names the file or flag at fault.
  OfflineModel(const std::string& name, const std::vector<std::string>& flags);

  // Waits for the reset, and returns whether it was done.
  bool reset_prefix_cache();

  const ServeSettings settings;
  TextModel model;
  Generator generator;
  const RequestReader reader;  // The reader is for the fields that callers give as JSON.
};

}  // namespace moesaic
