#pragma once
#include "halves.h"
ORACLE_HALF(__nv_bfloat16, bfloat16, 7)
