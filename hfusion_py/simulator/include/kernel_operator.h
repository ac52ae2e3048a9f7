// A strict CPU model of the Ascend C API, for Atlas A2/A3, Ascend 950 and Ascend 310P.
//
// api/ holds the calls, as thin templates. core/ holds the checks and the arithmetic, without
// templates; define NPU_MODEL_SEPARATE_CORE to compile core/core.h once and link to it.
#pragma once

#if !defined(__NPU_ARCH__) || (__NPU_ARCH__ != 2201 && __NPU_ARCH__ != 3510 && __NPU_ARCH__ != 2002)
#error "define __NPU_ARCH__ as 2201 (Atlas A2, A3), 3510 (Ascend 950) or 2002 (Ascend 310P)"
#endif

#include "api/copy.h"
#include "api/high_level.h"
#include "api/kernel.h"
#include "api/pipe.h"
#include "api/rearrange.h"
#include "api/reduce.h"
#include "api/registers.h"
#include "api/sort.h"
#include "api/sync.h"
#include "api/transpose.h"
#include "api/vector.h"

#ifndef NPU_MODEL_SEPARATE_CORE
#include "core/core.h"
#endif
