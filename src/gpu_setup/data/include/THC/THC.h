// Stands for the header that torch 1.11 dropped. It has the few names that most extensions took from it.
#pragma once
#include <ATen/ceil_div.h>
#include <ATen/cuda/CUDAContext.h>

struct THCState;
#define THCudaCheck AT_CUDA_CHECK
#define THCCeilDiv at::ceil_div
