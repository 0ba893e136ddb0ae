#pragma once

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/listing.h"

namespace moesaic::hub {

// Completes the listing's snapshot. A failure leaves what has arrived in place, for the next run to resume.
void download_missing_files(Client& client, const ModelCache& cache, const Listing& listing);

}  // namespace moesaic::hub
