// Comes before each file of a user's program: what CANN's compiler provides unasked, and the calls
// that hfusion-py never prints, whose headers would only slow the build of its own kernels.
#pragma once

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "../kernel_operator.h"
#include "activations.h"
#include "debug.h"
#include "frame.h"
#include "launch.h"
#include "math_calls.h"
#include "memory.h"
#include "operators.h"
#include "selection.h"
#include "types.h"
#include "utilities.h"

namespace npu_model {
inline const bool kStarted = (StartProcess(__NPU_ARCH__), true);
}
