#pragma once

#include "ATen.h"

namespace at {
void assert_no_overlap(const Tensor&, const Tensor&);
}
