// The definitions behind interface.h.
#pragma once

#include "cast.h"
#include "dma.h"
#include "elementwise.h"
#include "launch.h"
#include "masks.h"
#include "process.h"
#include "reals.h"
#include "rearrange.h"
#include "reduce.h"
#include "sort.h"
