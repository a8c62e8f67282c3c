#pragma once

#include "kernels/ptx/threads.cuh"
