// Older compilers' and CUDA's headers included these, so old sources use their names without saying so.
#pragma once
#ifdef __cplusplus
#include <cfloat>
#include <climits>
#include <cstdint>
#endif
