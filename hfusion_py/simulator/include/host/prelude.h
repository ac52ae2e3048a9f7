// Comes before each file of an operator's op_host/: the framework, which nearly every header of
// CANN brings in, and the standard headers that come with it.
#pragma once

#include <algorithm>
#include <array>
#include <cfloat>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "../core/interface.h"

namespace npu_model {
constexpr bool kIs950 = NPU_MODEL_ARCH == 3510, kIs310P = NPU_MODEL_ARCH == 2002;
}

#include "../user/register/tilingdata_base.h"
#include "definition.h"
