#pragma once
#include "halves.h"
ORACLE_HALF(__half, half, 10)
